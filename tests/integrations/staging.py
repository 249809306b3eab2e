"""Runs the programs in `programs/` with the real libraries, and collects what came of them."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from integrations.model_server import SLOW_PIECES
from support.servers import Process
from support.waiting import wait_for

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("programs")
PYTHON = ROOT / ".venv-frameworks/bin/python"
OLDEST = ROOT / ".tools/oldest-frameworks/site-packages"
"""Put before those on the path, by `make test OLDEST=1`."""
IS_OLDEST = bool(os.environ.get("OLDEST"))
# Importing a framework takes seconds, and many more on a busy machine.
PATIENCE = 240


def environment(model):
    assert OLDEST.exists() or not IS_OLDEST, "Run the tests with `make test OLDEST=1`."
    path = [ROOT, ROOT / "watchdog", *[OLDEST] * IS_OLDEST]
    assert PYTHON.exists(), "The frameworks are not installed. Run the tests with `make test`."
    return {
        "MODEL_URL": model.url,
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "ANTHROPIC_BASE_URL": model.url,
        "OPENAI_API_KEY": "none",
        "ANTHROPIC_API_KEY": "none",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "PYDANTIC_AI_NO_BANNER": "1",
        # botocore must find neither this machine's credentials nor its metadata service.
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONFAULTHANDLER": "1",
        "OLDEST": "1" * IS_OLDEST,
    }


def start(stack, model, path, *arguments, under=(), env=None, python=PYTHON, **options):
    process = stack.enter_context(Process(stack.folder / os.urandom(4).hex(), path.stem))
    env = stack.env | environment(model) | (env or {})
    return process.spawn([*under, python, "-u", path, *arguments], env, **options)


def lines_of(process):
    """Without the warning that the oldest LangGraph gives about its own import."""
    return re.sub(
        r".*Warning: The default value of `allowed_objects`.*\n.*\n", "", process.log
    ).splitlines()


def said(process, word):
    lines = (each for each in process.log.splitlines(True) if each.startswith('{"word": '))
    found = (json.loads(each) for each in lines if each.endswith("\n"))
    return [each for each in found if each["word"] == word]


def wait_until_said(process, word):
    wait_for(
        lambda: said(process, word) or process.popen.poll() is not None,
        lambda: process.log,
        PATIENCE,
    )
    assert said(process, word), process.log
    return said(process, word)[0]


def wait_until_done(stack, process):
    try:
        wait_until_said(process, "done")
    except AssertionError:
        process.popen.send_signal(signal.SIGUSR1)
        with suppress(AssertionError):
            wait_for(lambda: said(process, "stuck"), timeout=10)
        lines = [
            f"{id} is at {' < '.join(frames)}\nafter {stack.alerts.types(sessionId=id)}"
            for each in said(process, "stuck")
            for id, frames in each["sessions"].items()
        ]
        if (code := process.popen.poll()) is not None:
            lines.insert(0, f"It ended with {code}.")
        raise AssertionError("\n".join([*lines, *noise_of(process)[-60:]])) from None


def noise_of(process):
    return [each for each in lines_of(process) if not each.startswith('{"word": ')]


def place(file, marker, function):
    """What `stuckAt` must be for the line that holds `marker`."""
    lines = (PROGRAMS / file).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, start=1) if marker in line]
    return f"{Path(file).name}:{number} in {function}"


MODEL = "model test-model"
ASYNC_TOOL_LINE = place("harness.py", "The async tool hangs here", "hang_async")
SYNC_TOOL_LINE = place("harness.py", "The sync tool hangs here", "hang_sync")
SLOW_TEXT = "word " * SLOW_PIECES


def stage(stack, model, program, folder=PROGRAMS, start=start):
    """Returns plain data, which is taken while the program still runs."""
    name, _, recovery = program.partition("+")
    path, env = folder / f"with_{name}.py", {"RECOVERY": recovery}
    process = start(stack, model, path, env=env, stdin=subprocess.PIPE)
    wait_until_done(stack, process)
    outcomes = {each["id"]: each for each in said(process, "outcome")}
    aborted = [id for id, each in outcomes.items() if each["reason"]]

    def is_settled(id):
        types = {each["type"] for each in stack.alerts.of(sessionId=id)}
        is_connected = any(each["open"] for each in model.log[id])
        return {"session_aborted", "snapshot_exported"} <= types and not is_connected

    with suppress(AssertionError):  # The test of that session will say what is missing.
        wait_for(lambda: all(map(is_settled, aborted)), timeout=20)
        wait_for(lambda: not stack.client.keys(stack.keys("open", "*")), timeout=20)
    stack.watched_for(0.2)
    for id, outcome in outcomes.items():
        exported = stack.alerts.of("snapshot_exported", sessionId=id)
        outcome["snapshot"] = exported and json.loads(Path(exported[0]["snapshotPath"]).read_text())
        outcome["events"] = stack.alerts.of(sessionId=id)
        outcome["types"] = stack.alerts.types(sessionId=id)
        outcome["requests"] = [dict(each) for each in model.log[id]]
    process.popen.stdin.close()
    assert process.popen.wait(PATIENCE) == 0, process.log
    return {"outcomes": outcomes, "noise": noise_of(process), **said(process, "done")[0]}


@dataclass
class Outcome:
    """One session, as its program, the subscriber and the model server saw it."""

    word: str
    id: str
    result: object
    reason: str | None
    step: str | None
    stuck_at: str | None
    error: str | None
    steps: list[str]
    failed_steps: list[str]
    tokens: list[int]
    usd: str
    snapshot: dict
    events: list[dict]
    types: list[str]
    requests: list[dict]

    def summary(self):
        """What a failed test shows first."""
        return "\n".join(
            [
                f"{self.id}: {self.reason} in {self.step} at {self.stuck_at}, after {self.steps}",
                f"Requests still open: {[each['open'] for each in self.requests]}",
                *(f"{each['type']}: {each.get('summary')}" for each in self.events),
                *(self.error or "").splitlines()[-16:],
            ]
        )

    def assert_healthy(self, result="done"):
        assert (self.error, self.reason, self.types) == (None, None, []), self.events
        assert self.failed_steps == []
        assert self.result == result

    def assert_loop_ended(self):
        assert (self.error, self.reason) == (None, "repetition")
        assert {"deadlock_detected", "session_aborted"} <= set(self.types)

    def assert_freed(self, step, reason="no_progress"):
        assert (self.error, self.reason, self.step) == (None, reason, step)
        assert self.types == ["deadlock_detected", "session_aborted"]
        assert not any(each["open"] for each in self.requests)
        assert step in [each["name"] for each in self.snapshot["openSteps"]]
        assert "private-" not in json.dumps([self.snapshot, self.events])
