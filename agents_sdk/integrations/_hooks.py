"""Puts wrappers into a library, and takes them out again."""

import importlib
import importlib.metadata
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

from agents_sdk._runtime import imports
from agents_sdk.integrations._blind_spots import Excused, report
from agents_sdk.integrations._wrappers import Wrap

_INHERITED = object()


class Hook(NamedTuple):
    target: str
    """Such as `package.module:Class.method`."""
    wrap: Wrap
    sees: str | None = None
    """What goes unseen without it. None if that is a feature which some versions lack."""
    in_subclasses: bool = False


class Library(NamedTuple):
    distribution: str
    major: int
    """The version that is tested."""
    hooks: Mapping[str, Sequence[Hook]]
    """By the public module whose import makes them due."""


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
                for module, hooks in library.hooks.items():
                    imports.once_imported(module, self, partial(self._install, library, hooks))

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

    def _install(self, library: Library, hooks: Sequence[Hook]) -> None:
        unseen = []
        for hook in hooks:
            try:
                self._hook(hook)
            except Exception:
                unseen += [hook.sees] if hook.sees else []
        # Without a version it is some other module of the same name, such as the user's `agents`.
        if (version := version_of(library.distribution)) is None:
            return
        named = f"{library.distribution} {version}"
        mend = "Use a tested version, upgrade session-watchdog, or wrap its calls in steps."
        if what := ", ".join(dict.fromkeys(unseen)):
            report((named, what), f"In {named}, instrument() cannot see {what}. {mend}")
        elif not version.startswith(f"{library.major}."):
            doubt = f"instrument() is tested with {library.major}.x, and may miss calls in {named}."
            report(named, f"{doubt} {mend}")

    def _hook(self, hook: Hook) -> None:
        module, _, path = hook.target.partition(":")
        *owners, name = path.split(".")
        owner: Any = reduce(getattr, owners, importlib.import_module(module))
        getattr(owner, name)
        if hook.in_subclasses:
            self._patch_subclasses(owner, name, hook.wrap)
        else:
            self._patch(owner, name, hook.wrap)

    def _patch(self, owner: Any, name: str, wrap: Wrap) -> None:
        found = inspect.getattr_static(owner, name)
        if isinstance(found, classmethod):
            self._replace(owner, name, wrap, classmethod(wrap(found.__func__)))
        elif inspect.isfunction(found):
            self._replace(owner, name, wrap, wrap(found))
        else:
            raise TypeError(name)

    def _replace(self, owner: Any, name: str, wrap: Wrap, wrapper: object) -> None:
        entry = vars(owner).get(name, _INHERITED), wrapper
        if self._patched.setdefault((owner, name, wrap), entry) is entry:
            setattr(owner, name, wrapper)

    def _patch_subclasses(self, base: Any, name: str, wrap: Wrap) -> None:
        """Those that exist, and those that are defined later."""
        before = vars(base).get("__init_subclass__")

        def patch(subclass: Any) -> None:
            if self.is_on and name in vars(subclass):
                with Excused(self.name):
                    self._patch(subclass, name, wrap)

        def init_subclass(subclass: Any, /, **options: Any) -> None:
            if before is None:
                super(base, subclass).__init_subclass__(**options)
            else:
                before.__func__(subclass, **options)
            patch(subclass)

        self._replace(base, "__init_subclass__", wrap, classmethod(init_subclass))
        subclasses = base.__subclasses__()
        for each in subclasses:
            patch(each)
            subclasses += each.__subclasses__()
