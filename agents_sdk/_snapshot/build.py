"""Makes a snapshot's document from what was captured: it looks up the source, masks and encodes."""

import functools
import math
import platform
import time

from agents_sdk._snapshot.capture import Capture, Steps
from agents_sdk._snapshot.masking import shown_name
from agents_sdk._snapshot.place import place_fields
from agents_sdk._snapshot.trimming import encoded_within_limit
from agents_sdk.wire import SNAPSHOT_VERSION, Json

_SECONDS_MAX = 0.25
_PYTHON = platform.python_version()


def snapshot_text(heading: Json, body: Json) -> str:
    return encoded_within_limit({"schemaVersion": SNAPSHOT_VERSION, **heading, **body})


def snapshot_body(taken: Capture) -> Json:
    seconds, ms = divmod(int(taken.wall_time * 1000), 1000)
    now, began, *_ = taken.steps
    body = {
        "time": f"{_second(seconds)}.{ms:03}Z",
        "python": _PYTHON,
        "ageMs": _ms(now - began),
        **place_fields(taken.place),
        **steps_part(taken.steps),
        "tasks": [],
        "threads": [],
        "deadTasks": [],
        "children": [],
        "notes": {},
        **taken.parts,
        "cuts": (cuts := dict(taken.cuts)),
    }
    give_up_at = time.thread_time() + _SECONDS_MAX if len(taken.workers) > 1 else math.inf
    for index, (part, name, step, stack) in enumerate(taken.workers):
        if index and time.thread_time() > give_up_at:
            cuts[part] = cuts.get(part, 0) + 1
        else:
            named = {"name": shown_name(name), "step": step and shown_name(step)}
            body[part].append(named | {"stuck": not index, "frames": stack.shown()})
    return body


def steps_part(steps: Steps) -> Json:
    now, run_began, open_steps, history = steps
    fields = iter(history)
    return {
        "openSteps": [
            {
                "name": shown_name(name or ""),
                "kind": "step" if kind == "exit" else kind,
                "depth": depth,
                "ageMs": _ms(now - began),
                "inactiveMs": _ms(now - last),
                "idleMs": _limit_ms(idle),
                "timeoutMs": _limit_ms(timeout),
                "on": on,
                "stalled": is_stalled,
            }
            for name, kind, depth, began, last, idle, timeout, on, is_stalled in open_steps
        ],
        "recentSteps": [
            {
                "name": shown_name(name or ""),
                "startMs": _ms(began - run_began),
                "durationMs": _ms(ended - began),
                "failed": failed,
            }
            for name, began, ended, failed in zip(fields, fields, fields, fields, strict=True)
        ],
    }


@functools.lru_cache(maxsize=16)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def _ms(seconds: float) -> int:
    return int(seconds * 1000) if seconds > 0 else 0


def _limit_ms(seconds: float) -> int | None:
    return None if seconds == math.inf else _ms(seconds)
