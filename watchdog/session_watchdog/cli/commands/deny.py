"""`deny`: says no to an agent's request."""

from session_watchdog.cli.answering import answering_command

deny = answering_command(
    "deny", "Deny an agent's request. It works as `approve` does.", approves=False
)
