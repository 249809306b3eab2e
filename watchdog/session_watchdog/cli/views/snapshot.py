"""A snapshot for a person to read, with the most telling parts first."""

import json
from collections.abc import Callable

from agents_sdk.wire import SNAPSHOT_VERSION, Json
from session_watchdog.cli.views.layout import Lines, Part, shown, span, text
from session_watchdog.cli.views.stack import add_stack
from session_watchdog.domain.places import objects, stalled_step, stuck_code
from session_watchdog.util.text import count

_STACKS_MAX = 8
_ROWS_MAX = 10
_NOTE_CHARACTERS_MAX = 240
_DEPTH_MAX = 12
# With these reasons the session may still be making progress, so it is not called stuck.
_NOT_STUCK = "operator", "parent_aborted", "budget_exhausted"
_STYLES = {"exhausted": "bold red", "low": "yellow", "open": "bold red", "half_open": "yellow"}


def render_snapshot(snapshot: Json, *, unfold: bool = False) -> Lines:
    """With `unfold`, it has every frame, stack, step and note in full."""
    lines = Lines()
    if snapshot.get("schemaVersion") != SNAPSHOT_VERSION:
        version = shown(snapshot.get("schemaVersion"))
        lines.add((f"This snapshot is in format {version}. Upgrade to see all of it.", "yellow"))
    sections: tuple[Callable[[Lines, Json, bool], None], ...] = (
        _stuck_line, _last_output, _budget, _guards, _dead_tasks, _stacks, _open_steps,
        _recent_steps, _children, _notes, _cuts,
    )  # fmt: skip
    for section in sections:
        section(lines, snapshot, unfold)
    return lines


def _workers(snapshot: Json) -> list[tuple[str, Json]]:
    found = [("Task", each) for each in objects(snapshot, "tasks")]
    found += [("Thread", each) for each in objects(snapshot, "threads")]
    return sorted(found, key=lambda each: not each[1].get("stuck"))


def _stuck_line(lines: Lines, snapshot: Json, unfold: bool) -> None:
    stuck_at = snapshot.get("stuckAt")
    verb = "At " if snapshot.get("reason") in _NOT_STUCK else "Stuck at "
    if stuck_at:
        lines.heading((verb, "bold"), (str(stuck_at), "bold red"))
        if code := stuck_code(snapshot):
            lines.add((code, "bold"), lead="    ")
    else:
        lines.heading(("No line of your own code is on its stacks.", "bold"))
    if snapshot.get("takenBy") == "supervisor":
        lines.add(("Taken from outside the process, so it has no tasks.", "dim"))


def _last_output(lines: Lines, snapshot: Json, unfold: bool) -> None:
    output = snapshot.get("lastOutput")
    if output and isinstance(output, list):
        lines.heading(("Last output", "bold"))
        kept = output if unfold else output[-_ROWS_MAX:]
        _left_out(lines, len(output) - len(kept), "earlier line")
        for each in kept:
            lines.add(str(each), lead="  ")


def _left_out(lines: Lines, number: int, noun: str) -> None:
    if number > 0:
        lines.add((f"… {count(number, noun)} (show --all)", "dim"), lead="  ")


def _budget(lines: Lines, snapshot: Json, unfold: bool) -> None:
    budget = snapshot.get("budget")
    if not isinstance(budget, dict):
        return
    spent = f"{shown(budget.get('tokens'))} tokens"
    if budget.get("promptTokens") or budget.get("completionTokens"):
        prompt, completion = budget.get("promptTokens"), budget.get("completionTokens")
        spent += f" ({shown(prompt)} prompt, {shown(completion)} completion)"
    steps = count(_number(budget.get("steps")), "step")
    lines.heading(("Spent ", "bold"), f"{spent}, ${shown(budget.get('usd'))}, {steps}")
    for limit in objects(budget, "limits"):
        state, owner = shown(limit.get("state")), limit.get("sessionId")
        lines.add(
            f"{shown(limit.get('measure'))}: ",
            f"{shown(limit.get('spent'))} of {shown(limit.get('limit'))}",
            ("" if state == "ok" else f"  {state}", _STYLES.get(state, "")),
            ("" if owner == snapshot.get("sessionId") else f"  budget of {shown(owner)}", "dim"),
            lead="  ",
        )


def _guards(lines: Lines, snapshot: Json, unfold: bool) -> None:
    calls = objects(snapshot, "guards")
    if not calls:
        return
    kept = calls if unfold else calls[:_ROWS_MAX]
    lines.heading(("Guarded calls", "bold"))
    for call in kept:
        most = f" of {call['attemptsMax']}" if call.get("attemptsMax") else ""
        state = shown(call.get("state")).replace("_", " ")
        parts: list[Part] = [
            shown(call.get("name")),
            (f"  {state}, attempt {shown(call.get('attempts'))}{most}", "dim"),
        ]
        if isinstance(breaker := call.get("breaker"), dict):
            state = shown(breaker.get("state"))
            parts.append((f", breaker {state.replace('_', '-')}", _STYLES.get(state, "dim")))
        lines.add(*parts, lead="  ")
        for error in objects(call, "errors"):
            message = f": {error['message']}" if error.get("message") else ""
            lines.add(
                (f"{shown(error.get('exception'))}{message}", "red"),
                (f"  {shown(error.get('failure')).replace('_', ' ')}", "dim"),
                lead=f"    {shown(error.get('attempt'))}. ",
            )
    _left_out(lines, len(calls) - len(kept), "more guarded call")


def _dead_tasks(lines: Lines, snapshot: Json, unfold: bool) -> None:
    tasks = objects(snapshot, "deadTasks")
    for task in tasks if unfold else tasks[:_STACKS_MAX]:
        message = f": {task['message']}" if task.get("message") else ""
        error = f"{shown(task.get('exception'))}{message}"
        lines.heading((f"Task {shown(task.get('name'))} died of ", "bold"), (error, "bold red"))
        add_stack(lines, objects(task, "frames"), marked=True, unfold=unfold)
    if not unfold:
        _left_out(lines, len(tasks) - _STACKS_MAX, "more dead task")


def _stacks(lines: Lines, snapshot: Json, unfold: bool) -> None:
    alike: dict[object, list[tuple[str, Json]]] = {}
    for number, (kind, worker) in enumerate(_workers(snapshot)):
        key = number if unfold else repr((kind, worker.get("step"), worker.get("frames")))
        alike.setdefault(key, []).append((kind, worker))
    groups = list(alike.values())
    for (kind, worker), *others in groups if unfold else groups[:_STACKS_MAX]:
        title: list[Part] = [(f"{kind} {shown(worker.get('name'))}", "bold")]
        if others:
            title.append((f" and {len(others)} more with the same stack", "yellow"))
        if worker.get("step"):
            title.append(f", in {worker['step']}")
        lines.heading(*title)
        add_stack(lines, objects(worker, "frames"), marked=bool(worker.get("stuck")), unfold=unfold)
    if not unfold:
        _left_out(lines, sum(map(len, groups[_STACKS_MAX:])), "more stack")


def _open_steps(lines: Lines, snapshot: Json, unfold: bool) -> None:
    steps = objects(snapshot, "openSteps")
    if not steps:
        return
    # With many open steps, show those that have gone longest without progress.
    quietest = sorted(steps, key=lambda step: -_number(step.get("inactiveMs")))[:_ROWS_MAX]
    kept = steps if unfold else [s for s in steps if any(s is each for each in quietest)]
    stalled = stalled_step(snapshot)
    lines.heading(("Open steps", "bold"))
    for step in kept:
        facts = [f"open {span(step.get('ageMs'))}", f"quiet {span(step.get('inactiveMs'))}"]
        for name, field in (("idle limit", "idleMs"), ("timeout", "timeoutMs")):
            if step.get(field) is not None:
                facts.append(f"{name} {span(step[field])}")
        kind = {"wait": "waiting for ", "session": "child session "}.get(str(step.get("kind")), "")
        is_stalled = stalled is not None and step is steps[stalled]
        lines.add(
            kind,
            (shown(step.get("name")), "bold yellow" if is_stalled else ""),
            f" on {step['on']}" if step.get("on") else "",
            (f"  {', '.join(facts)}", "dim"),
            lead="  " * (1 + min(max(_number(step.get("depth")), 0), _DEPTH_MAX)),
        )
    _left_out(lines, len(steps) - len(kept), "more open step")


def _number(value: object) -> int:
    return value if isinstance(value, int) else 0


def _recent_steps(lines: Lines, snapshot: Json, unfold: bool) -> None:
    steps = objects(snapshot, "recentSteps")
    if not steps:
        return
    kept = steps if unfold else steps[-_ROWS_MAX:]
    lines.heading(("Recent steps", "bold"), (" (began, took)", "dim"))
    _left_out(lines, len(steps) - len(kept), "earlier step")
    rows = [
        [
            text((f"+{span(step.get('startMs'))}", "dim")),
            text(span(step.get("durationMs"))),
            text(shown(step.get("name")), ("  failed" if step.get("failed") else "", "red")),
        ]
        for step in kept
    ]
    lines.table(rows, indent=2)


def _children(lines: Lines, snapshot: Json, unfold: bool) -> None:
    children = objects(snapshot, "children")
    if not children:
        return
    kept = children if unfold else children[:_ROWS_MAX]
    lines.heading(("Child processes", "bold"))
    for child in kept:
        waits = f", in {child['waitsIn']}" if child.get("waitsIn") else ""
        lines.add(
            shown(child.get("command")),
            (f"  state {shown(child.get('state'))}{waits}", "yellow"),
            lead=f"  {shown(child.get('pid'))}  ",
        )
    _left_out(lines, len(children) - len(kept), "more child process")


def _notes(lines: Lines, snapshot: Json, unfold: bool) -> None:
    notes = snapshot.get("notes")
    if not notes or not isinstance(notes, dict):
        return
    lines.heading(("Notes", "bold"))
    for name, value in notes.items():
        words = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        rest = 0 if unfold else len(words) - _NOTE_CHARACTERS_MAX
        more = f" … {count(rest, 'more character')} (show --all)" if rest > 0 else ""
        kept = words[:_NOTE_CHARACTERS_MAX] if more else words
        lines.add((f"{name}: ", "cyan"), kept, (more, "dim"), lead="  ")


def _cuts(lines: Lines, snapshot: Json, unfold: bool) -> None:
    cuts = snapshot.get("cuts")
    if cuts and isinstance(cuts, dict):
        parts = ", ".join(f"{number} of its {part}" for part, number in cuts.items())
        lines.heading((f"Cut to keep the snapshot within its limits: {parts}.", "yellow"))
