"""The `session-watchdog` command."""

import errno
import importlib
import os
import re
import sys
from typing import Any

import click

_COMMANDS = (
    "serve", "demo", "ps", "incidents", "show", "abort", "snapshot", "requests", "approve", "deny",
    "watch", "notify", "silence", "run", "suggest", "checkpoints", "doctor", "probe",
)  # fmt: skip
_MODULES = {
    "abort": "orders",
    "snapshot": "orders",
    "approve": "requests",
    "deny": "requests",
}
_URL = re.compile(r"\w://\S+")


class _Commands(click.Group):
    """Imports a command only when it is used, from `commands/NAME.py` or its shared module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = f"{__name__}.commands.{_MODULES.get(cmd_name, cmd_name)}"
        command: click.Command = getattr(importlib.import_module(module), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # click repeats a stray argument, and under a service manager this goes to the log.
            said = error.format_message()
            if (safe := _URL.sub(lambda url: _without_password(url[0]), said)) == said:
                raise
            raise click.UsageError(safe, error.ctx) from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or error.filename:
                raise
            # Python would flush the rest at exit, and fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise click.ClickException(
                f"The output cannot be written ({error.strerror}), so it is incomplete."
                " Free some space, or send it elsewhere."
            ) from None


def _without_password(url: str) -> str:
    # Imported late, since it brings in redis, which `--version` and `--help` can do without.
    from agents_sdk.wire.address import without_password

    return without_password(url)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Commands talk to Redis, not to the daemon, so they work from any host. Results go to"
    " standard output, and warnings to standard error. The exit status is 0 when done (an empty"
    " list too), 1 on a failure, and 2 for a wrong flag or setting. A DURATION is seconds, or has"
    " units: 90, 500ms, 1h30m, 30d, or inf for no limit. A repeated filter matches any of its"
    " values, and different filters must all match.",
)
@click.version_option(package_name="session-watchdog", message="session-watchdog %(version)s")
def main() -> None:
    """Finds hung agent sessions, says where they are stuck, and frees them."""
