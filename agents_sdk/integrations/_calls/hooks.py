"""Puts wrappers into a library, and takes them out again. A hook that is missing is reported."""

import importlib
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from types import ModuleType
from typing import Any, NamedTuple

from agents_sdk._runtime import imports
from agents_sdk._runtime.after_importlib_bootstrap import followed_by
from agents_sdk.integrations._calls.blind_spots import report
from agents_sdk.integrations._calls.wrappers import Function, Wrap

_INHERITED = object()
_MEND = "Use a tested version, upgrade session-watchdog, or wrap its calls in steps."


class Hook(NamedTuple):
    target: str
    """Such as `package.module:Class.method`."""
    wrap: Wrap
    sees: str
    """What goes unseen without it."""
    since: str = ""
    """The library's first version that has this to see."""
    in_subclasses: bool = False
    in_importers: bool = False
    """Also in the library's other modules, which have imported the function by its name."""
    is_optional: bool = False
    """Only some subclasses have the method, and their base does not."""
    replaced_by: str = ""
    """The module that does this work in later versions, which then lack the target."""


class Library(NamedTuple):
    distribution: str
    oldest: str
    """The oldest version that is tested."""
    hooks: Mapping[str, Sequence[Hook]]
    """By the public module whose import makes them due. Every user imports the first."""
    later_majors: int = 0
    """How many major versions after that of `oldest` are tested too."""
    has_other_uses: bool = False
    """Most of its users call no model, so its version is of interest only once they do."""


def version_of(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


@dataclass(eq=False)
class Integration:
    name: str
    libraries: Sequence[Library]
    is_on: bool = False
    _patched: dict[tuple[Any, str, Wrap], tuple[object, object]] = field(default_factory=dict)

    def turn_on(self) -> None:
        if not self.is_on:
            self.is_on = True
            for library in self.libraries:
                for module in library.hooks:
                    imports.once_imported(module, self, partial(self._install, library, module))

    def turn_off(self) -> None:
        """A wrapper that someone has wrapped in turn stays, and passes every call through."""
        self.is_on = False
        imports.forget(self)
        for key, (original, wrapper) in reversed(list(self._patched.items())):
            owner, name, _ = key
            if vars(owner).get(name) is wrapper:
                del self._patched[key]
                if original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    def patch(self, owner: Any, name: str, wrap: Wrap) -> None:
        """Once, however often it is asked."""
        if (owner, name, wrap) in self._patched:
            return
        found = inspect.getattr_static(owner, name)
        if isinstance(found, classmethod):
            self._replace(owner, name, wrap, classmethod(wrap(found.__func__)))
        elif isinstance(found, staticmethod):
            self._replace(owner, name, wrap, staticmethod(wrap(found.__func__)))
        elif inspect.isfunction(found) or isinstance(found, ModuleType):
            self._replace(owner, name, wrap, wrap(found))
        else:
            raise TypeError(name)

    def _install(self, library: Library, module: str) -> None:
        hooks = library.hooks[module]
        hooks = [e for e in hooks if not (e.replaced_by and imports.exists(e.replaced_by))]
        missing = [each for each in hooks if not self._hook(each)]
        version = version_of(library.distribution)
        # That is some other module of the same name, such as the user's `agents`.
        if version is None and len(missing) == len(hooks):
            return
        if module == next(iter(library.hooks)):
            # The hooks of a module that has moved would wait for its import for ever.
            for other, awaited in library.hooks.items():
                missing += () if imports.exists(other) else awaited
            if not library.has_other_uses:
                report_if_untested(library, version)
        due = (each for each in missing if not version or _numbers(version) >= _numbers(each.since))
        if what := ", ".join(dict.fromkeys(each.sees for each in due)):
            _report_unseen(f"{library.distribution} {version or 'of an unknown version'}", what)

    def _hook(self, hook: Hook) -> bool:
        """Returns whether it is in place."""
        module, _, path = hook.target.partition(":")
        *owners, name = path.split(".")
        try:
            owner: Any = reduce(
                getattr, owners, sys.modules.get(module) or importlib.import_module(module)
            )
            if hook.in_subclasses:
                if not hook.is_optional:
                    getattr(owner, name)
                self._patch_subclasses(owner, name, hook)
            else:
                original = getattr(owner, name)
                for each in _importers(module, name, original) if hook.in_importers else [owner]:
                    self.patch(each, name, hook.wrap)
        except Exception:
            return False
        return True

    def _replace(self, owner: Any, name: str, wrap: Wrap, wrapper: object) -> None:
        entry = vars(owner).get(name, _INHERITED), wrapper
        if self._patched.setdefault((owner, name, wrap), entry) is entry:
            setattr(owner, name, wrapper)

    def _patch_subclasses(self, base: Any, name: str, hook: Hook) -> None:
        """Those that exist, and those that are defined later."""
        before = vars(base).get("__init_subclass__")

        def patch(subclass: Any) -> None:
            # Also a method from a mixin, which is no subclass and so has not been wrapped.
            source = next((each for each in subclass.__mro__ if name in vars(each)), None)
            if self.is_on and source and (source is subclass or base not in source.__mro__):
                try:
                    self.patch(subclass, name, hook.wrap)
                except Exception:
                    _report_unseen(subclass.__qualname__, hook.sees)

        def inherited(subclass: Any) -> Function:
            found: Function = super(base, subclass).__init_subclass__
            return found if before is None else partial(before.__func__, subclass)

        self._replace(
            base, "__init_subclass__", hook.wrap, classmethod(followed_by(inherited, patch))
        )
        subclasses = base.__subclasses__()
        for each in subclasses:
            patch(each)
            subclasses += each.__subclasses__()


def _importers(module: str, name: str, function: object) -> list[ModuleType]:
    package = module.partition(".")[0]
    found = (each for key, each in sys.modules.copy().items() if key.partition(".")[0] == package)
    return [each for each in found if getattr(each, "__dict__", {}).get(name) is function]


def _report_unseen(where: str, what: str) -> None:
    report((where, what), f"In {where}, instrument() cannot see {what}. {_MEND}")


def report_if_untested(library: Library, version: str | None) -> None:
    oldest = _numbers(library.oldest)
    newest = oldest[0] + library.later_majors
    if version is not None and not oldest <= _numbers(version) < (newest + 1,):
        named = f"{library.distribution} {version}"
        report(
            named,
            f"instrument() is for {library.oldest} to {newest}.x, and may miss calls in"
            f" {named}. {_MEND}",
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(each) for each in [*re.findall(r"\d+", version), 0, 0, 0][:3])
