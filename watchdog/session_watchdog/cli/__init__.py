"""The `session-watchdog` command."""

import importlib

import click

_COMMANDS = (
    "serve", "demo", "ps", "incidents", "show", "abort", "snapshot", "watch", "run", "doctor",
)  # fmt: skip


class _Commands(click.Group):
    """Each command is the function of its name in the module of its name, imported when used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="session-watchdog", message="session-watchdog %(version)s")
def main() -> None:
    """Finds hung agent sessions, says where they are stuck, and frees them."""
