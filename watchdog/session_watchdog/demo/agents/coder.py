"""Always busy and getting nowhere: the model asks for the same tool call again and again."""

import time

from agents_sdk import SessionAborted, Watchdog


def run_tests(path: str) -> str:
    time.sleep(0.2)
    return f"1 failed in {path}"


def main() -> None:
    wd = Watchdog(service="coder")
    try:
        with wd.session("fix-bug-5", max_repeats=6) as s:
            result = ""
            while "passed" not in result:
                with s.step("run_tests"):
                    result = run_tests("tests/")
                    s.record("run_tests", {"path": "tests/"}, result)
    except SessionAborted as error:
        print(f"caught SessionAborted ({error.reason}), and stopped spending tokens")


if __name__ == "__main__":
    main()
