"""The right results that many staged hangs share."""


def assert_freed(stack, agent, reason, marker=None, function=None, session="s"):
    """One verdict, with its cause and line, and then the end of the work. Returns the verdict."""
    stack.alerts.wait("session_aborted", sessionId=session)
    verdict = stack.alerts.wait("deadlock_detected", sessionId=session)
    assert stack.alerts.types(incidentId=verdict["incidentId"]) == [
        "deadlock_detected",
        "session_aborted",
    ]
    assert len(stack.alerts.of("deadlock_detected", sessionId=session)) == 1
    assert verdict["reason"] == reason
    assert agent.wait("aborted", id=session)["reason"] == reason
    if marker:
        assert verdict["stuckAt"] == agent.place(marker, function)
    return verdict


def assert_left_alone(stack, agent):
    agent.finish()
    stack.watched_for(0.2)
    assert agent.said("finished")
    assert not agent.said("aborted")
    assert stack.alerts.events == []


def functions_in(worker):
    return [frame["function"] for frame in worker["frames"] if "function" in frame]
