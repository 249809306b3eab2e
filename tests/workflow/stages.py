"""Stage functions that many tests use."""

import pytest


def never(*_):
    pytest.fail("This must not run.")


def fail():
    raise ConnectionError("The reply was lost.")


def interrupt(session, key):
    """Leaves the stage begun and unfinished."""
    with pytest.raises(ConnectionError):
        session.once(key, fail)


def states(wd, session_id=None):
    return {each.key: each.done for each in wd.checkpoints.list(session_id)}
