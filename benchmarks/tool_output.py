"""Times the tool-output helpers on 1, 10 and 100 MB, in CPU seconds: the best of three.

python benchmarks/tool_output.py
"""

import json
import time
import timeit

from agents_sdk.workflow import mask_secrets, trim_output

SIZES_MB = 1, 10, 100
LOG = "12:00:01 INFO compiled src/module.c in 0.3 s, token=abc123\n"
ORDINARY = """\
2025-03-04T12:00:01.123Z INFO  [worker-3] app.orders: fetched 20 rows in 12 ms request_id=5d0c41b7e2
10.0.0.7 - - [04/Mar/2025:12:00:01 +0000] "GET /search?q=red%20shoes&page=2 HTTP/1.1" 200 5120
{"level": "info", "event": "model_call", "model": "large-2", "max_tokens": 1024, "cache_key": null}
tests/test_auth.py::test_login_redirects PASSED                                          [ 42%]
  File "/srv/app/handlers.py", line 88, in dispatch
    rows = sorted(rows, key=len)
Mar  4 12:00:02 web-3 sshd[4411]: Failed password for root from 10.0.0.9 port 52144 ssh2
Downloading https://files.example.org/packages/ab/cd/library-2.31.0-py3-none-any.whl (62 kB)
gcc -O2 -Wall -Iinclude -c src/module.c -o build/module.o
9fceb02d0ae598e95dc970b74767f19372d61af8 Retry the connection when the pool is empty
"""
ESCAPED = "".join(json.dumps({"log": line}) + "\n" for line in ORDINARY.splitlines(True))
ABSENT = ["traceback", "panic", "fatal"]
CASES = {
    "trim_output, no keywords": (LOG, trim_output),
    "trim_output, three keywords that never occur": (
        LOG,
        lambda text: trim_output(text, keywords=ABSENT),
    ),
    "the same, on Japanese": (
        "ビルドが完了しました。\n",
        lambda text: trim_output(text, keywords=ABSENT),
    ),
    "mask_secrets, ordinary logs": (ORDINARY, mask_secrets),
    "the same, each line inside a JSON string": (ESCAPED, mask_secrets),
    "mask_secrets, a secret on every line": (LOG, mask_secrets),
}


def seconds(unit, work, megabytes):
    text = unit * (megabytes * 1_000_000 // len(unit.encode()))
    return min(timeit.repeat(lambda: work(text), timer=time.process_time, number=1, repeat=3))


def main():
    print(f"{'':<46}" + "".join(f"{size:>7} MB" for size in SIZES_MB))
    for name, (unit, work) in CASES.items():
        sizes = SIZES_MB[:-1] if work is mask_secrets else SIZES_MB
        times = (f"{seconds(unit, work, size):>8.3f} s" for size in sizes)
        print(f"{name:<46}{''.join(times)}", flush=True)


if __name__ == "__main__":
    main()
