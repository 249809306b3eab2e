"""The filters that the commands share. A repeated one matches any of its values."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from session_watchdog.control.filters import Filter

_Command = TypeVar("_Command", bound=Callable[..., Any])

Names = tuple[str, ...]
Labels = dict[str, Names]


def _distinct(ctx: click.Context, param: click.Parameter, given: Names) -> Names:
    return tuple(dict.fromkeys(given))


def _labels(ctx: click.Context, param: click.Parameter, given: Names) -> Labels:
    labels: Labels = {}
    for each in given:
        name, has_value, value = each.partition("=")
        if not has_value:
            raise click.BadParameter(f"{each!r} has no value. Write it like team=billing.")
        labels[name] = (*labels.get(name, ()), value)
    return labels


def any_of(name: str, metavar: str, help: str) -> Callable[[_Command], _Command]:
    """Adds `--name`, and passes the command `names`."""
    return click.option(
        f"--{name}",
        f"{name}s",
        metavar=metavar,
        multiple=True,
        callback=_distinct,
        help=f"{help} Repeatable.",
    )


label_option = click.option(
    "--label",
    "labels",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_labels,
    help="Only those with this label. Each name must match, with any of its values.",
)


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared filters. They, and the command's own, reach it as one `Filter`: `wanted`."""

    @any_of("session", "ID", "Only this session.")
    @any_of("service", "NAME", "Only this service.")
    @label_option
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in vars(Filter()) if name in arguments}
        command(wanted=Filter(**given), **arguments)

    return wrapper


def either(names: Names) -> str:
    return " or ".join(map(repr, names))
