"""Requests for a person to read."""

import json

from agents_sdk.wire import Json
from session_watchdog.cli.views.layout import (
    Lines,
    Part,
    display,
    pairs,
    print_table,
    shown,
    span,
    text,
)
from session_watchdog.store.questions import Question
from session_watchdog.util.text import cut

_QUESTION_CHARACTERS_LISTED = 120
_COLOURS = {"pending": "yellow", "approved": "green", "denied": "red", "expired": "dim"}


def print_requests(items: list[Json]) -> None:
    rows: list[list[Part]] = []
    for item in items:
        state, question = (
            item["state"],
            cut(" ".join(item["question"].split()), _QUESTION_CHARACTERS_LISTED),
        )
        away = " (not running)" if state == "pending" and not item["live"] else ""
        cells = span(item["leftMs"]), shown(item["sessionId"]), shown(item["service"]), question
        rows.append([item["requestId"], (state + away, _COLOURS.get(state, "")), *cells])
    print_table(rows, "REQUEST", "STATE", "LEFT", "SESSION", "SERVICE", "QUESTION")


def print_request(question: Question) -> None:
    run, holder, lines = question.run, question.run.holder, Lines()
    colour = _COLOURS.get(question.state, "")
    lines.add((f"Request {question.id} ", "bold"), (question.standing, colour))
    lines.add()
    # Indented, so that no line of the agent's text can pose as one of ours.
    for line in question.text.split("\n"):
        lines.add((line, "bold"), lead="  ")
    if question.details is not None:
        lines.heading(("Details", "dim"))
        for line in json.dumps(question.details, indent=2, ensure_ascii=False).split("\n"):
            lines.add(line, lead="  ")
    rows = {
        "Key": question.key,
        "Session": f"{shown(run.session_id)}  run {run.id}"
        + ("" if question.is_live else ", not running"),
        "Process": f"{shown(holder.service)}, pid {shown(holder.pid)} on {shown(holder.host)}",
        "Labels": pairs(run.labels),
        "Trace": run.trace_id,
        "Asked": question.asked_at,
        "Left": question.left_ms and span(question.left_ms),
    }
    lines.add()
    lines.table([[text((name, "dim")), text(str(value))] for name, value in rows.items() if value])
    if question.state == "pending":
        lines.heading(f"session-watchdog approve {question.id} --reason ...")
        lines.add(f"session-watchdog deny {question.id} --reason ...")
    display(lines)
