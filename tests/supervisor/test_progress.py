"""What keeps a supervised command alive. Each works for twice its idle limit, and then hangs."""

import sys

import pytest

from support.waiting import PATIENCE

# The limit also runs while Python starts, so a shell prints for it until it is ready.
STARTER = """
while [ ! -e "$READY" ]; do echo starting >&2; sleep 0.1; done &
exec "$@"
"""
SCRIPT = """
import ctypes, socket
wd = Watchdog()
def often(act):
    for _ in range(30):
        act()
        time.sleep(0.1)
def short_session():
    with wd.session(): pass
notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
open(os.environ["READY"], "w").close()
{work}
say("worked")
with wd.session("quiet"):
    time.sleep(600)  # hangs
"""
WORK = {
    "buffered output": "often(lambda: ctypes.CDLL(None).puts(b'line'))",
    "notifications": "often(lambda: notify.sendto(b'WATCHDOG=1', os.environ['NOTIFY_SOCKET']))",
    "touches": "with wd.session() as s: often(s.touch)",
    "short sessions": "often(short_session)",
    "a declared wait": "with wd.session() as s, s.waiting('approval'): time.sleep(3)",
    "a longer step": "with wd.session() as s, s.step('think', timeout=60): time.sleep(3)",
}


def test_each_kind_of_progress_counts_and_its_end_is_noticed(stack, under, tmp_path):
    agents = {
        kind: stack.agent(
            SCRIPT.format(work=work),
            # An empty value leaves C's output buffered, as in any other language.
            env={"READY": str(tmp_path / kind), "PYTHONUNBUFFERED": ""},
            under=[*under("--idle", 1.5, "--session", kind), "sh", "-c", STARTER, "sh"],
        )
        for kind, work in WORK.items()
    }
    for kind, agent in agents.items():
        assert agent.popen.wait(2 * PATIENCE) == 124, (kind, agent.log)
        assert agent.said("worked"), (kind, agent.log)
        verdict = stack.alerts.wait("deadlock_detected", sessionId=kind)
        assert verdict["reason"] == "no_progress"
        assert verdict["stuckAt"] == agent.place("# hangs", "<module>")


@pytest.mark.parametrize("flags", [(), ("--no-pty",)])
def test_a_slow_reader_is_not_the_commands_fault(stack, start, flags):
    process = start("head", "-c", 4_000_000, "/dev/zero", flags=("--idle", 1, *flags))
    assert process.stdout.peek(1)
    stack.watched_for(2)
    assert len(process.stdout.read()) == 4_000_000
    assert (process.wait(PATIENCE), stack.alerts.events) == (0, [])


def test_output_does_not_extend_a_timeout(stack, start):
    script = "import time\nwhile True: print(1); time.sleep(0.05)"
    process = start(sys.executable, "-c", script, flags=("--timeout", 0.5))
    assert process.wait(PATIENCE) == 124
    assert stack.alerts.wait("session_aborted")["reason"] == "session_timeout"
