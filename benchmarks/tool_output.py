"""Times the tool-output helpers on 1, 10 and 100 MB, in CPU seconds.

python benchmarks/tool_output.py
"""

import time

from agents_sdk.workflow import mask_secrets, trim_output

SIZES_MB = 1, 10, 100
LOG = "12:00:01 INFO compiled src/module.c in 0.3 s, token=abc123\n"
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
    "mask_secrets, a secret on every line": (LOG, mask_secrets),
}


def seconds(unit, work, megabytes):
    text = unit * (megabytes * 1_000_000 // len(unit.encode()))
    began = time.process_time()
    work(text)
    return time.process_time() - began


def main():
    print(f"{'':<46}" + "".join(f"{size:>7} MB" for size in SIZES_MB))
    for name, (unit, work) in CASES.items():
        sizes = SIZES_MB[:-1] if work is mask_secrets else SIZES_MB  # The last would take minutes.
        times = (f"{seconds(unit, work, size):>8.3f} s" for size in sizes)
        print(f"{name:<46}{''.join(times)}", flush=True)


if __name__ == "__main__":
    main()
