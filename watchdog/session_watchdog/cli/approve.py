"""`approve`: says yes to an agent's request."""

from session_watchdog.cli.answering import answering_command

approve = answering_command("approve", "Approve an agent's request for a person.", approves=True)
