"""When a stalled agent is started again, and what its model is told."""

BACKOFF_SECONDS, BACKOFF_SECONDS_MAX = 1.0, 300.0


def backoff(number: int) -> float:
    """Before the recovery of this number, from 1."""
    return min(BACKOFF_SECONDS * 2.0 ** (number - 1), BACKOFF_SECONDS_MAX)


def message_for_model(tool: str | None) -> str:
    what = "Your last reply" if tool is None else f"Your call of {tool!r}"
    return (
        f"{what} stalled, so this session was stopped and has been resumed. The outcome of your"
        " last tool call is unknown unless you have its full result: it may have done all, part or"
        " none of its work. Check before you repeat it. Background processes were stopped too."
        " Carry on with the task from where you were."
    )
