"""Keeps the paths that a model gives a tool inside the folders that it may use."""

import os
import reprlib
from contextlib import suppress
from pathlib import Path

from agents_sdk.workflow._errors import PathRefused

PATH_CHARACTERS_MAX = 4096


def allowed_path(path: str | os.PathLike[str], *folders: str | os.PathLike[str]) -> Path:
    """`path` with every symlink and `..` resolved, if that is inside one of `folders`.

    A relative path starts from the first folder. It need not exist. Use the path that is returned.
    """
    if not folders or not all(map(os.fspath, folders)):
        raise ValueError("No folder is named. Call allowed_path(path, folder, ...).")
    roots, given = [Path(os.path.realpath(folder)) for folder in folders], os.fspath(path)
    if len(given) > PATH_CHARACTERS_MAX:
        problem = f"is longer than {PATH_CHARACTERS_MAX} characters"
    else:
        try:
            real = Path(os.path.realpath(roots[0] / given))
            problem = "leads outside"
            if any(map(real.is_relative_to, roots)):
                with suppress(FileNotFoundError):
                    real.stat()
                # At a loop of links `realpath` gives up, and leaves the rest unresolved.
                if not any(each.is_symlink() for each in (real, *real.parents)):
                    return real
        except (OSError, ValueError, RecursionError) as error:
            problem = f"cannot be followed ({getattr(error, 'strerror', None) or error})"
    quoted = reprlib.Repr()
    quoted.maxstring = 200
    raise PathRefused(
        f"The path {quoted.repr(given)} {problem}. Give one inside {' or '.join(map(str, roots))}."
    )
