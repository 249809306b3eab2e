"""The log keeps users' text as text, holds no password, and never holds up the daemon."""

import json
import os
import subprocess
import sys
import threading

from session_watchdog.util import logs


def test_libraries_and_warnings_come_as_json_without_passwords():
    script = """if True:
        import logging, warnings, structlog
        from session_watchdog.util import logs

        with logs.to_standard_error():
            structlog.get_logger().info("ours", text="a\\n\\ud800", urls=["mqtt://u:hunter2@h"])
            logging.getLogger("mqtt").info("too chatty")
            logging.getLogger("mqtt").error("lost %s", "redis://h?password=hunter2")
            warnings.warn("old")
    """
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    ours, library, warning = map(json.loads, output.splitlines())
    assert (ours["event"], ours["text"], ours["urls"]) == ("ours", "a\n\ud800", ["mqtt://***@h"])
    assert (library["level"], library["logger"]) == ("error", "mqtt")
    assert library["message"] == "lost redis://h?password=***"
    assert "UserWarning: old" in warning["message"]


def test_on_a_terminal_users_text_cannot_act_or_forge_a_line():
    entry = {"time": "2026-01-05T10:00:00.000Z", "level": "warning", "event": "deadlock_detected"}
    line = logs.as_text(entry | {"session": "a\x1b[2J\n\u202eb", "reason": None, "summary": "x y"})
    assert line.endswith(r'warning deadlock_detected session=a\x1b[2J\n\u202eb summary="x y"')


def test_a_reader_that_stalls_costs_lines_which_are_counted(monkeypatch):
    monkeypatch.setattr(logs, "BACKLOG_LINES_MAX", 100)
    reading, writing = os.pipe()
    writer, total = logs.Writer(writing, logs.as_json), 5_000
    for number in range(total):
        writer.add("info", {"event": "line", "number": number, "padding": "x" * 1000})

    def close():
        writer.close(seconds=30)
        os.close(writing)

    threading.Thread(target=close).start()
    with open(reading) as pipe:
        entries = [json.loads(line) for line in pipe]
    numbers = [each["number"] for each in entries if each["event"] == "line"]
    dropped = sum(each["lines"] for each in entries if each["event"] == "log_dropped")
    assert dropped > 0 and dropped + len(numbers) == total
    assert numbers == sorted(numbers)
