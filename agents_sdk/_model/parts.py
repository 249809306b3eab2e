"""What the parts of a run share. Most runs leave most fields at the default on the class."""

from typing import Any


def own_dict(part: object, name: str) -> dict[Any, Any]:
    """The part's dict of this name, made at its first use. Threads that race get the same one."""
    found: dict[Any, Any] = vars(part).setdefault(name, {})
    return found
