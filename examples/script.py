"""A plain script: one of its jobs hangs, is aborted, and the rest still run."""

import time

from agents_sdk import SessionAborted, Watchdog, current_session


def summarise(document: str) -> str:
    with current_session().step("call_model"):
        time.sleep(3600 if document == "contract" else 0.1)  # Stands in for a model's client.
    return f"a summary of the {document}"


def main() -> None:
    wd = Watchdog(service="summaries")
    for document in ("letter", "contract", "invoice"):
        try:
            with wd.session(document, idle=2, timeout=60):
                print(summarise(document))
        except SessionAborted as error:
            print(f"gave up on the {document}: {error.reason} at {error.stuck_at}")


if __name__ == "__main__":
    main()
