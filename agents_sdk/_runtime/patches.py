"""Replaces functions of other modules, and puts them back."""

import copyreg
import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any, Self

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]

_INHERITED = object()


class _Builtin(staticmethod):  # type: ignore[type-arg]
    """Like the function written in C that it replaces, it never binds and pickles by name."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __reduce__(self) -> str:
        return str(self.__name__)


class Patches:
    def __init__(self) -> None:
        self._methods: dict[tuple[type, str], tuple[object, object]] = {}
        self._builtins: dict[Function, Function] = {}

    def method(self, owner: type, name: str, wrap: Wrap) -> None:
        if (owner, name) in self._methods:
            return
        found = inspect.getattr_static(owner, name)
        wrapper: object
        if isinstance(found, classmethod):
            wrapper = classmethod(wrap(found.__func__))
        else:
            # Another library's wrapper may be an object that must be bound before it is called.
            wrapper = wrap(getattr(owner, name))
        self._methods[owner, name] = vars(owner).get(name, _INHERITED), wrapper
        setattr(owner, name, wrapper)

    def builtins(self, wraps: dict[Function, Wrap]) -> None:
        """Under each name that a module has for them, as after `from time import sleep`."""
        for function, wrap in wraps.items():
            if isinstance(function, BuiltinFunctionType) and function not in self._builtins:
                self._builtins[function] = _Builtin(wrap(function))
        _rebind(self._builtins)
        copyreg.dispatch_table.setdefault(BuiltinFunctionType, self._reduce)

    def _reduce(self, function: Any) -> Any:
        """Pickle refuses a function whose name now leads to another, as a replaced one's does."""
        if any(function is each for each in self._builtins):
            return pkgutil.resolve_name, (f"{function.__module__}:{function.__name__}",)
        return function.__reduce__()

    def undo(self) -> None:
        """A wrapper that someone has wrapped in turn stays, and passes every call on."""
        for (owner, name), (original, wrapper) in list(self._methods.items()):
            if vars(owner).get(name) is wrapper:
                del self._methods[owner, name]
                if original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
        _rebind({wrapper: original for original, wrapper in self._builtins.items()})
        if copyreg.dispatch_table.get(BuiltinFunctionType) == self._reduce:
            del copyreg.dispatch_table[BuiltinFunctionType]


def _rebind(replacements: dict[Function, Function]) -> None:
    by_id = {id(old): new for old, new in replacements.items()}
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Not `vars`, which would make a lazy module load.
            names = object.__getattribute__(module, "__dict__")
            if not by_id.keys().isdisjoint(map(id, list(names.values()))):
                names.update({k: by_id[id(v)] for k, v in list(names.items()) if id(v) in by_id})
