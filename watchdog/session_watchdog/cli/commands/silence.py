"""`silence add`, `list` and `remove`: mute the notifications of a known problem."""

import json
from importlib.resources import files

import click

from agents_sdk.wire.judging.policy import is_like
from session_watchdog.cli import common
from session_watchdog.cli.filters import Labels, Names, any_of, label_option
from session_watchdog.cli.options import DURATION, with_settings
from session_watchdog.cli.views.layout import span
from session_watchdog.cli.views.tables import matched, print_silences
from session_watchdog.config.settings import Settings
from session_watchdog.config.values import shown, suggestion
from session_watchdog.control.silences import Matchers, add_silence, list_silences, remove_silence
from session_watchdog.notify.text import restored
from session_watchdog.util.text import printable


@click.group()
def silence() -> None:
    """Mute the notifications of a known problem for a while.

    Aborts, snapshots and the history go on, and show what was silenced.
    """


@silence.command()
@any_of("service", "NAME", "Only this service.")
@label_option
@any_of("reason", "REASON", "Only this reason.")
@any_of("place", "PLACE", "Only this stuck line: agent.py, agent.py:57 or 'agent.py:57 in answer'.")
@click.option("--for", "seconds", type=DURATION, default="1h", show_default=True, help="How long.")
@click.option("--comment", metavar="TEXT", default="", help="Why. Silenced incidents show it.")
@click.option("--by", metavar="NAME", help="Who silences.  [default: your login name]")
@common.json_option
@with_settings
def add(
    settings: Settings,
    services: Names,
    labels: Labels,
    reasons: Names,
    places: Names,
    seconds: float,
    comment: str,
    by: str | None,
    as_json: bool,
) -> None:
    """Add a silence, for open incidents and new ones.

    In each value, * matches any text and ? one character. An incident that is still open when its
    silence ends is notified then.
    """
    _check_reasons(reasons)
    matchers = Matchers(_as_copied(services), reasons, _as_copied(places), labels)
    who = common.login_name() if by is None else by
    try:
        added = common.with_redis(
            settings, lambda ns: add_silence(ns, matchers, seconds=seconds, by=who, comment=comment)
        )
    except ValueError as error:
        raise click.UsageError(printable(error)) from None
    said = f"Silence {added['silenceId']} mutes {matched(added)} for {span(added['leftMs'])}"
    click.echo(
        json.dumps(added, indent=2) if as_json else printable(f"{said}, until {added['endsAt']}.")
    )


def _as_copied(names: Names) -> Names:
    """A message has look-alikes for some characters, and a name may be copied from one."""
    return tuple(dict.fromkeys([*names, *map(restored, names)]))


def _check_reasons(reasons: Names) -> None:
    """A misspelt reason would mute nothing, and the pager would be the first to say so."""
    schema = json.loads((files("session_watchdog") / "schemas/event.schema.json").read_bytes())
    known = [each for each in schema["properties"]["reason"]["examples"] if each]
    for reason in reasons:
        if not any(is_like(each, reason) for each in known):
            problem = f"{shown(reason)} is not a reason. {suggestion(reason, known)}"
            raise click.BadParameter(printable(problem), param_hint="--reason")


@silence.command("list")
@common.json_option
@with_settings
def list_(settings: Settings, as_json: bool) -> None:
    """List the silences in force, the soonest to end first."""
    found = common.with_redis(settings, lambda namespace: list_silences(namespace, common.warn))
    if as_json:
        common.echo_array(found)
    elif found:
        print_silences(found)
    else:
        common.echo_none("silences", False, settings)


@silence.command()
@click.argument("id", metavar="SILENCE")
@common.json_option
@with_settings
def remove(settings: Settings, id: str, as_json: bool) -> None:
    """End a silence now."""
    removed = common.with_redis(settings, lambda namespace: remove_silence(namespace, id))
    click.echo(json.dumps(removed, indent=2) if as_json else f"Silence {id} has ended.")
