"""An order that survives a hang. Run it twice: python examples/order_pipeline.py [ORDER]

The first run hangs in its third stage and is aborted. The second skips what is done, waits for
`session-watchdog approve REQUEST`, ships, and checks that it did.
"""

import sys
import time
from pathlib import Path

from agents_sdk import SessionAborted, Watchdog, current_session
from agents_sdk.workflow import ask, current_stage

BOOKS = Path("shop.log")  # Stands in for the warehouse, the bank and the carrier.


def booked(entry: str) -> bool:
    return BOOKS.exists() and entry in BOOKS.read_text().splitlines()


def entry_for(what: str) -> str:
    return f"{what} {current_stage().idempotency_key}"


def book(what: str) -> str:
    entry = entry_for(what)
    print(what)
    with BOOKS.open("a") as books:
        books.write(f"{entry}\n")
    return entry


def find_charge() -> str | None:
    """After a crash amid the charge: did the bank take the money?"""
    return entry if booked(entry := entry_for("charged")) else None


def get_label() -> str:
    if current_stage().attempt == 1:
        time.sleep(3600)  # The carrier never answers the first request.
    return book("labelled")


def fulfil() -> str:
    s = current_session()
    s.once("reserve", lambda: book("reserved"))
    charge = s.once("charge", lambda: book("charged"), check=find_charge)
    s.note(charge=charge)
    label = s.once("label", get_label)

    print("waiting for approval: `session-watchdog requests` lists it")
    answer = ask(s, "may ship", f"Ship {s.id}?", details={"label": label}, timeout=600)
    if not answer:
        return f"not shipped: {answer.outcome}"

    s.once(
        "ship", lambda: book("shipped"), preflight={"paid": lambda: booked(charge)}, verify=booked
    )
    return f"complete, approved by {answer.by}"


def main(order: str = "order-1042") -> None:
    wd = Watchdog(service="orders")
    try:
        with wd.session(order, idle=3):
            print(fulfil())
    except SessionAborted as error:
        print(f"aborted in {error.step!r} at {error.stuck_at}")
        sys.exit(f"See `session-watchdog show {error.incident_id}`, then run this again.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
