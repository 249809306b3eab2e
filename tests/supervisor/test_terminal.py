"""`run` in a real terminal, under an interactive shell with job control."""

import fcntl
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import psutil
import pytest

from support.waiting import wait_for

TAKE_TERMINAL = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '-i'])"

PROGRAM = """
import curses, getpass, os, signal, sys
interrupts = []
signal.signal(signal.SIGINT, lambda *_: (interrupts.append(1), os.write(1, b"interrupted\\n")))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"size %d\\n" % os.get_terminal_size()[0]))
print("ttys", [os.isatty(n) for n in range(3)], os.get_terminal_size()[0])
input()
print("secret of", len(getpass.getpass("password: ")))
print("line", input(), "after", len(interrupts))
def read_key(screen):
    screen.addstr("press a key")
    return screen.getkey()
print("key", curses.wrapper(read_key))
sys.exit(9)
"""


class Terminal:
    def __init__(self, env):
        self.master, slave = os.openpty()
        self.resize(91)
        self.seen = b""
        env = {**os.environ, **env, "PS1": "prompt> ", "TERM": "vt100", "HISTFILE": ""}
        self.shell = subprocess.Popen([sys.executable, "-c", TAKE_TERMINAL], stdin=slave, env=env)
        os.close(slave)

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def expect(self, text):
        def has_come():
            while select.select([self.master], [], [], 0)[0]:
                self.seen += os.read(self.master, 4096)
            return text.encode() in self.seen

        wait_for(has_come, lambda: f"{text!r} in {self.seen!r}")
        self.seen = self.seen.partition(text.encode())[2]

    def processes(self):
        return psutil.Process(self.shell.pid).children(recursive=True)


@pytest.fixture
def terminal(idle_stack):
    terminal = Terminal(idle_stack.env)
    yield terminal
    for process in terminal.processes():
        with suppress(psutil.Error):
            process.send_signal(signal.SIGKILL)
    terminal.shell.kill()
    terminal.shell.wait()
    os.close(terminal.master)


def test_size_prompts_keys_and_job_control_pass_through(terminal, under, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    terminal.expect("prompt> ")
    terminal.type(shlex.join([*under(), sys.executable, str(tmp_path / "program.py")]) + "\n")
    terminal.expect("ttys [True, True, True] 91\r\n")
    terminal.type("\n")
    terminal.expect("password: ")
    terminal.type("hunter2\n")
    terminal.expect("secret of 7")

    terminal.type("\x03")
    terminal.expect("interrupted")
    terminal.resize(120)
    terminal.expect("size 120")

    terminal.type("\x1a")
    terminal.expect("Stopped")
    assert [each.status() for each in terminal.processes()] == [psutil.STATUS_STOPPED] * 2
    terminal.expect("prompt> ")
    terminal.type("fg\n")
    terminal.expect("size 120")
    terminal.type("hello\n")
    terminal.expect("line hello after 1")

    terminal.expect("press a key")
    terminal.type("x")
    terminal.expect("key x")
    terminal.expect("prompt> ")
    terminal.type("echo status $?\n")
    terminal.expect("status 9")
