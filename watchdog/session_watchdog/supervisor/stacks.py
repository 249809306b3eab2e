"""Reads the stacks of Python processes from outside, with py-spy."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from agents_sdk.lowlevel import THREAD_PREFIX, shown
from agents_sdk.wire import Json
from session_watchdog.supervisor.tree import Tree, is_alive

PROCESSES_MAX = 16
_SECONDS_MAX = 5.0
# The process is not paused for the reading, so one that is running can spoil it.
_TRIES = 3


@dataclass
class Stacks:
    threads: list[Json] = field(default_factory=list)
    """As py-spy gives them, innermost frame first."""
    problems: list[str] = field(default_factory=list)


def read_stacks(tree: Tree, processes: Sequence[psutil.Process]) -> Stacks:
    stacks, give_up_at = Stacks(), time.monotonic() + _SECONDS_MAX
    for process in processes[:PROCESSES_MAX]:
        for tries_left in reversed(range(_TRIES)):
            try:
                if is_alive(process):
                    stacks.threads += _dump(tree, process.pid, give_up_at - time.monotonic())
                break
            except OSError as error:
                if not tries_left:
                    why = shown(str(error), 200)
                    stacks.problems.append(f"No stacks of process {process.pid}: {why}")
    if len(processes) > PROCESSES_MAX:
        stacks.problems.append(f"Only {PROCESSES_MAX} of {len(processes)} processes were read.")
    return stacks


def runs_python(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        if "python" in os.path.basename(process.exe()).lower():
            return True
        return sys.platform == "linux" and any(
            "libpython" in each.path for each in process.memory_maps()
        )
    return False


def _dump(tree: Tree, pid: int, seconds: float) -> list[Json]:
    # An installation that is not activated has its programs beside its Python, and not on PATH.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("py-spy", path=path)
    if program is None:
        raise OSError("py-spy is not installed. Run `pip install py-spy`.")
    if seconds <= 0:
        raise OSError("py-spy ran out of time.")
    with subprocess.Popen(
        [program, "dump", "--json", "--nonblocking", "--pid", str(pid)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as spy:
        tree.helpers.add(spy.pid)
        try:
            output, complaint = spy.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            spy.kill()
            raise OSError("py-spy ran out of time.") from None
        finally:
            tree.helpers.discard(spy.pid)
    # `Tree.reap` may have taken its exit status, so judge it by its output alone.
    try:
        threads: list[Json] = json.loads(output)
    except ValueError:
        said = " ".join((complaint or output).decode(errors="replace").split())
        raise OSError(f"py-spy could not read it ({said})") from None
    return [each for each in threads if not (each["thread_name"] or "").startswith(THREAD_PREFIX)]
