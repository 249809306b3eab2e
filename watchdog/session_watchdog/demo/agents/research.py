"""A pool's only thread blocks in a socket read, where no cancel can reach it."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from agents_sdk import SessionAborted, Watchdog, current_session


def search(query: str, port: int) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"/search?q={query}")
        with current_session().step("web_search", idle=1):
            return connection.getresponse().read()


def research(wd: Watchdog, query: str, port: int) -> bytes:
    with wd.session("question-7") as s:
        s.note(query=query, api_key="not-a-real-key")
        return search(query, port)


def main(port: int) -> None:
    wd = Watchdog(service="research")
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="worker") as pool:
        try:
            print(pool.submit(research, wd, "tides", port).result())
        except SessionAborted as error:
            print(f"caught SessionAborted ({error.reason})")
        pool.submit(print, "the pool's only thread took its next job").result()


if __name__ == "__main__":
    main(int(sys.argv[1]))
