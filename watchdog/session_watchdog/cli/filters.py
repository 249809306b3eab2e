"""The filters that the commands share. A repeated one matches any of its values."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from agents_sdk.wire import Json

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


def filter_options(command: _Command) -> _Command:
    options = (
        click.option(
            "--label",
            "labels",
            metavar="NAME=VALUE",
            multiple=True,
            callback=_labels,
            help="Only those with this label. Each name must match, with any of its values.",
        ),
        any_of("service", "NAME", "Only this service."),
        any_of("session", "ID", "Only this session."),
    )
    for option in options:
        command = option(command)
    return command


def matches(item: Json, labels: Labels, **fields: Names) -> bool:
    """A field with no values matches anything."""
    return all(not wanted or item[name] in wanted for name, wanted in fields.items()) and all(
        item["labels"].get(name) in values for name, values in labels.items()
    )


def either(names: Names) -> str:
    return " or ".join(map(repr, names))
