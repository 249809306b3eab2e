"""Aborts a session in this process while it is blocked in one call."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents_sdk import SessionAborted
from support.waiting import wait_for


def stands_still(ident):
    """A condition that holds once the thread has been seen at one place several times running."""
    seen = []

    def condition():
        frame = sys._current_frames()[ident()]
        seen.append((frame.f_code, frame.f_lasti))
        return len(seen) >= 5 and len(set(seen[-5:])) == 1

    return condition


def abort_job(wd, operator, blocked, once_blocked=None, where="worker"):
    """Checks that the call never returns to its caller, and that a pool's thread serves on."""
    threads, went_on, s = [], [], wd.session()

    def call():
        threads.append(threading.get_ident())
        blocked()
        went_on.append(True)

    def abort():
        wait_for(lambda: threads)
        once_blocked() if once_blocked else wait_for(stands_still(lambda: threads[0]))
        return operator.abort(s)

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(1) as outside:
        incident = outside.submit(abort)
        with pytest.raises(SessionAborted), s:
            call() if where == "main" else pool.submit(call).result()
        report = operator.wait("aborted", incident=incident.result())
        assert where == "main" or pool.submit(threading.get_ident).result() == threads[0]
    assert not went_on
    return report
