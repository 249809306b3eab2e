"""Runs a program that plays scripted replies through the real libraries."""

import json
import os
import subprocess
from types import SimpleNamespace

from integrations.staging import PATIENCE, PROGRAMS, PYTHON, environment


def run_scripted(program, cases, *arguments):
    """Returns its result for each case, and its log. It starts its own server."""
    # botocore must find neither this machine's credentials nor its metadata service.
    aws = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    done = subprocess.run(
        [PYTHON, PROGRAMS / program, *arguments],
        input=json.dumps(cases),
        env={**os.environ, **environment(SimpleNamespace(url="")), **aws},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr
