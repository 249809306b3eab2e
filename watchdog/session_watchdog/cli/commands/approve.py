"""`approve`: says yes to an agent's request."""

from session_watchdog.cli.answering import answering_command

approve = answering_command(
    "approve",
    "Approve an agent's request, given by its whole id.\n\nA second or late answer changes nothing"
    " and exits with 1, unless it is the same answer by the same person.",
    approves=True,
)
