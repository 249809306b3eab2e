import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from session_watchdog.cli.views.layout import span
from session_watchdog.cli.views.snapshot import render_snapshot
from session_watchdog.util.text import printable


def rendered(unfold=False, width=120, **snapshot):
    file = io.StringIO()
    view = render_snapshot({"schemaVersion": 1, **snapshot}, unfold=unfold)
    Console(file=file, width=width, color_system=None).print(view)
    return file.getvalue()


def users(function, line, code):
    return {"file": "/app/agent.py", "line": line, "function": function, "user": True, "code": code}


def library(file, function):
    return {"file": file, "line": 9, "function": function, "user": False, "code": None}


FRAMES = [
    users("main", 3, "await answer()"),
    users("answer", 57, "await client.get(url)"),
    library("/venv/lib/python3.11/site-packages/httpx/_client.py", "get"),
    library("/venv/lib/python3.11/site-packages/httpcore/http11.py", "receive"),
    library("/usr/lib/python3.11/asyncio/locks.py", "Event.wait"),
]


def test_the_users_frames_have_their_code_and_library_frames_fold():
    task = {"name": "Task-1", "step": "call_model", "stuck": True, "frames": FRAMES}
    assert rendered(stuckAt="agent.py:57 in answer", tasks=[task]).splitlines() == [
        "Stuck at agent.py:57 in answer",
        "    await client.get(url)",
        "",
        "Task Task-1, in call_model",
        "    agent.py:3 in main",
        "        await answer()",
        "  > agent.py:57 in answer",
        "        await client.get(url)",
        "    … 3 library frames, ending at asyncio/locks.py:9 in Event.wait",
    ]
    assert "site-packages/httpcore/http11.py:9 in receive" in rendered(True, tasks=[task])


def test_the_stuck_thread_comes_first_and_equal_stacks_are_shown_once():
    tasks = [{"name": f"Task-{n}", "frames": FRAMES} for n in range(50)]
    thread = {"name": "worker", "stuck": True, "frames": [users("dig", 8, "dig()")] * 30}
    shown = rendered(tasks=tasks, threads=[thread])
    assert shown.index("Thread worker") < shown.index("Task Task-0 and 49 more with the same stack")
    assert "> agent.py:8 in dig  (30 times)" in shown
    assert rendered(True, tasks=tasks).count("await answer()") == 50


def test_whatever_is_left_out_is_said_to_be():
    parts = {
        "tasks": [{"name": "deep", "frames": [FRAMES[0], {"cut": 800}, FRAMES[1]]}],
        "recentSteps": [{"name": f"step-{n}", "durationMs": 1500} for n in range(64)],
        "openSteps": [{"name": f"open-{n}", "inactiveMs": n} for n in range(30)],
        "children": [{"pid": 41, "command": "git push", "state": "S", "waitsIn": "pipe_read"}],
        "notes": {"prompt": "word " * 100},
        "cuts": {"tasks": 12},
    }
    shown = rendered(width=400, **parts)
    for words in (
        "800 frames cut",
        "54 earlier steps",
        "1.5s  step-63",
        "open-29",
        "20 more open steps",
        "41  git push  state S, in pipe_read",
        "260 more characters",
        "12 of its tasks",
    ):
        assert words in shown
    whole = rendered(True, **parts)
    assert "step-0" in whole and "open-0" in whole and whole.count("word") == 100


@pytest.mark.parametrize(
    ("milliseconds", "words"),
    [(0, "0ms"), (1250, "1.2s"), (59_999, "59s"), (61_000, "1m01s"), (9e7, "1d01h"), (None, "-")],
)
def test_durations_are_short(milliseconds, words):
    assert span(milliseconds) == words


_PARTS = ["tasks", "threads", "deadTasks", "openSteps", "recentSteps", "children", "notes", "cuts"]
_FIELDS = ["name", "step", "stuck", "kind", "depth", "on", "inactiveMs", "durationMs", "message"]
_FRAME_FIELDS = ["file", "line", "function", "user", "code", "cut"]
_anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.text("a[/]\x1b\n\ud800日", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("\x1b"), inner),
    max_leaves=2,
)
_frames = st.lists(st.dictionaries(st.sampled_from(_FRAME_FIELDS), _anything), max_size=3)
_items = st.fixed_dictionaries(
    {"frames": _frames | _anything}, optional=dict.fromkeys(_FIELDS, _anything)
)


@given(
    st.dictionaries(st.sampled_from(_PARTS), st.lists(_items, max_size=2) | _anything, max_size=3),
    _anything,
    st.booleans(),
)
def test_a_snapshot_of_any_shape_renders_as_plain_text(parts, stuck_at, unfold):
    lines = rendered(unfold, width=40, stuckAt=stuck_at, **parts).split("\n")
    assert lines[0] and all(line == printable(line) for line in lines)
