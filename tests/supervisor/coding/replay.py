"""Stands in for an agent. $SCENES is a JSON list of recordings to print, `hang`, and code to run.

It keeps its arguments in `calls`. When it is resumed, it plays $RESUMED.
"""

import json
import os
import sys
import time
from pathlib import Path

with open("calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)

for scene in json.loads(os.environ["RESUMED" if "--resume" in sys.argv else "SCENES"]):
    path = Path(__file__).resolve().with_name("recorded") / f"{scene[:50]}.jsonl"
    if scene == "hang":
        time.sleep(600)
    elif path.exists():
        for line in path.read_text().splitlines():
            print(json.dumps(json.loads(line)[1]))
    else:
        exec(scene)
