"""Knows nothing of the watchdog. Its arguments: the model's script, and then any quirks."""

import sys
import threading
import time
from contextlib import suppress

prompt, *quirks = sys.argv[1:]
is_ready = threading.Event()


def chatter():
    """Also while it imports, which is silence like any other."""
    while "noisy" in quirks or not is_ready.is_set():
        print(".", file=sys.stderr)
        time.sleep(0.2)


threading.Thread(target=chatter, daemon=True).start()

from openai import OpenAI  # noqa: E402

create = OpenAI().chat.completions.create
is_ready.set()


def ask():
    stream = create(model="test-model", messages=[{"role": "user", "content": prompt}], stream=True)
    return "".join(each.choices[0].delta.content or "" for each in stream)  # It reads here.


while "stubborn" in quirks:
    with suppress(BaseException):
        ask()
print(ask())
