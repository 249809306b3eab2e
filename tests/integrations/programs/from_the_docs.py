"""Runs each example that it is given, and tells of the steps in its session."""

import contextlib
import io
import json
import os
import runpy
import sys
import warnings
from pathlib import Path

from agents_sdk import Watchdog

sessions, open_session = [], Watchdog.session


def session(*args, **kwargs):
    sessions.append(open_session(*args, **kwargs))
    return sessions[-1]


Watchdog.session = session
# Libraries retire models by the calendar.
warnings.filterwarnings("ignore", ".*[Mm]odel '.*' is deprecated")
for path in map(Path, sys.argv[1:]):
    url = f"{os.environ['MODEL_URL']}/play:{path.stem}:docs.{path.parent.name}"
    os.environ.update(OPENAI_BASE_URL=f"{url}/v1", ANTHROPIC_BASE_URL=url)
    os.environ.update(AWS_ENDPOINT_URL=url, GOOGLE_GEMINI_BASE_URL=url)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(path), run_name="__main__")["wd"].close()
    steps = [name for name, *_ in sessions.pop()._run.finished_steps()]
    facts = {"name": path.parent.name, "output": output.getvalue().strip(), "steps": steps}
    print(json.dumps({"word": "ran", **facts}))
