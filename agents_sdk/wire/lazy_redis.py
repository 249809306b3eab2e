"""Stands for the module `redis`, which takes as long to import as all of the SDK.

Reading an attribute imports it. An agent's threads first wait in `_keeper/beating/redis_import.py`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["redis"]


class _LazyRedis:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # As tools ask that search every module's globals.
            raise AttributeError(name)
        return getattr(importlib.import_module("redis"), name)


if TYPE_CHECKING:
    import redis
else:
    redis = _LazyRedis()
