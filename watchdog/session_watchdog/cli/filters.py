"""The filters that `ps` and `incidents` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from agents_sdk.wire import Json

_Command = TypeVar("_Command", bound=Callable[..., Any])

Labels = list[tuple[str, str]]


def _labels(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Labels:
    for each in given:
        if "=" not in each:
            raise click.BadParameter(f"{each!r} has no value. Write it like team=billing.")
    return [(name, value) for name, _, value in (each.partition("=") for each in given)]


def filter_options(command: _Command) -> _Command:
    options = (
        click.option(
            "--label",
            "labels",
            metavar="NAME=VALUE",
            multiple=True,
            callback=_labels,
            help="Only those with this label. Repeat it to ask for several.",
        ),
        click.option("--service", metavar="NAME", help="Only those of this service."),
        click.option("--session", metavar="ID", help="Only those of this session."),
    )
    for option in options:
        command = option(command)
    return command


def matches(item: Json, labels: Labels, **fields: str | None) -> bool:
    """A field that is None matches anything."""
    return all(wanted in (None, item[name]) for name, wanted in fields.items()) and all(
        item["labels"].get(name) == value for name, value in labels
    )
