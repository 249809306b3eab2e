"""Samples processes with py-spy, and sums up where they spent their time."""

import signal
from collections import Counter
from contextlib import ExitStack, contextmanager

from benchmarks.processes import BenchError, Child, program

_SAMPLES_A_SECOND = 100
_LISTED_MAX = 40


@contextmanager
def profiled(folder, **pids):
    """Writes NAME.folded, which speedscope and flamegraph.pl read, and NAME.txt. None is off."""
    if folder is None:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exits:
        spies = {name: exits.enter_context(_spy(folder, name, pid)) for name, pid in pids.items()}
        yield
        for spy in spies.values():
            spy.popen.send_signal(signal.SIGINT)
        for name, spy in spies.items():
            if spy.popen.wait(30):
                raise BenchError(f"py-spy could not profile the {name}:\n{spy.log_tail()}")
            stacks = (folder / f"{name}.folded").read_text()
            (folder / f"{name}.txt").write_text(_top_functions(stacks))


def _spy(folder, name, pid):
    how = ["--nonblocking", "--threads", "--nolineno", "--rate", _SAMPLES_A_SECOND]
    output = ["--format", "raw", "--output", folder / f"{name}.folded"]
    return Child(name, [program("py-spy"), "record", "--pid", pid, *how, *output], folder)


def _top_functions(stacks):
    own, within = Counter(), Counter()
    for line in stacks.splitlines():
        stack, _, count = line.rpartition(" ")
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        within.update(dict.fromkeys(frames, int(count)))
    total = own.total()
    lines = [f"{total} samples, at {_SAMPLES_A_SECOND} a second"]
    for title, counts in (("In the function itself", own), ("With all that it calls", within)):
        lines += ["", title]
        lines += [f"{n / total:7.1%}  {frame}" for frame, n in counts.most_common(_LISTED_MAX)]
    return "\n".join(lines) + "\n"
