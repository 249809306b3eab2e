"""Calls back once a module has been imported, so that hooking a library never imports it.

It can also call back before each import.
"""

import importlib.util
import pkgutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from agents_sdk._runtime.after_importlib_bootstrap import Function, followed_by, preceded_by

_waiting: dict[str, dict[object, Callable[[], None]]] = {}
_first: list[Callable[[str], None]] = []
_wrapped: dict[Function, Function] = {}


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self.exec_module = followed_by(self._executor, lambda module: _call_back(module.__name__))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def _executor(self, module: ModuleType) -> Function:
        spec: Any = module.__spec__
        if spec is not None and spec.loader is self:
            module.__loader__ = spec.loader = self._loader
        return partial(self._loader.exec_module, module)


class _Finder(threading.local):
    is_asking = False
    """Set while the other finders are asked, one of which may ask us in turn."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if self.is_asking or not _waiting.get(name):
            return None
        self.is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_asking = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def once_imported(module: str, owner: object, callback: Callable[[], None]) -> None:
    _waiting.setdefault(module, {})[owner] = callback
    if sys.modules.get(module) is not None:
        _call_back(module)
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def exists(module: str) -> bool:
    """For a module of a package that has been imported. It imports no more of that package."""
    if module in sys.modules:
        return True
    name, *rest = module.split(".")
    folders = list(getattr(sys.modules.get(name), "__path__", ()))
    for part in rest:
        name = f"{name}.{part}"
        finders = filter(None, map(pkgutil.get_importer, folders))
        specs = [spec for each in finders if (spec := each.find_spec(name))]
        if not specs:
            return False
        folders = [folder for each in specs for folder in each.submodule_search_locations or ()]
    return True


def forget(owner: object) -> None:
    for callbacks in list(_waiting.values()):
        callbacks.pop(owner, None)
    if not any(list(_waiting.values())):
        with suppress(ValueError):
            sys.meta_path.remove(_finder)


def before_each_import(first: Callable[[str], None] | None) -> None:
    """Has every thread call `first` with a module's name before it locks it. None undoes that."""
    _first[:] = [first] if first else []
    bootstrap: Any = sys.modules["_frozen_importlib"]
    if first and not _wrapped:
        original = bootstrap._find_and_load
        bootstrap._find_and_load = wrapper = preceded_by(_call_first, original)
        _wrapped[wrapper] = original
    # A wrapper that someone has wrapped in turn stays, and passes every call on.
    elif not first and bootstrap._find_and_load in _wrapped:
        bootstrap._find_and_load = _wrapped.pop(bootstrap._find_and_load)


def _call_first(name: str) -> None:
    for first in _first[:]:
        first(name)


def _call_back(module: str) -> None:
    for callback in _waiting.pop(module, {}).values():
        callback()
