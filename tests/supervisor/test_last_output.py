"""The last lines of output in a snapshot."""

import pytest

from session_watchdog.supervisor.lines import Lines
from session_watchdog.supervisor.tail import Tail
from support.waiting import PATIENCE


def test_an_operator_sees_the_prompt_at_which_a_program_stuck(stack, start):
    script = "seq 500; echo password=hunter2hunter2; printf 'Overwrite? [y/N] '; read answer"
    assert start("sh", "-c", script, flags=("--idle", 0.5)).wait(PATIENCE) == 124
    snapshot = stack.snapshot()
    expected = [*map(str, range(483, 501)), "password=[masked]", "Overwrite? [y/N]"]
    assert snapshot["lastOutput"] == expected
    assert "Overwrite? [y/N]" in stack.cli("show", snapshot["incidentId"]).stdout


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (b"\x1b[31mred\x1b[0m\r\n\n\xff", ["red", "\ufffd"]),
        (b"10%\r20%\r30%", ["30%"]),
        (b"token=\x1b[1mhunter2hunter2", ["token=[masked]"]),
        (b"-----BEGIN PRIVATE KEY-----\n" + b"MIIEvQIBADANBgkqhkiG9w0BAQEF\n" * 50, ["[masked]"]),
    ],
)
def test_lines_are_shown_as_a_terminal_would_but_masked(output, shown):
    tail = Tail()
    tail.add(output)
    assert tail.shown([]) == shown


def test_a_long_line_is_cut():
    (line,) = Tail().shown([b"word " * 10**6])
    assert line.startswith("word word") and len(line) < 340


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_lines_are_the_same_however_the_reads_cut_them(size):
    class Listener(list):
        def take_lines(self, lines):
            self.extend(lines.split(b"\n"))

    lines, data = Lines(found := Listener()), b"one\n\ntwo\nthree\nfour"
    for at in range(0, len(data), size):
        lines.add(data[at : at + size])
    assert [*found, lines.unfinished] == data.split(b"\n")
