"""A search hangs at the third turn. Only that step is stopped, and the work before it is kept."""

import socket
import sys

from agents_sdk import StepStalled, Watchdog, current_session

STOPS = "Oslo", "Bergen", "Tromso", "Bodo"


def find_hotel(city: str, port: int) -> str:
    with current_session().step("find_hotel", idle=1):
        if city == "Tromso":
            with socket.create_connection(("127.0.0.1", port)) as connection:
                return connection.recv(100).decode()
        return "booked"


def main(port: int) -> None:
    with Watchdog(service="planner").session("trip-3", recover=2):
        for city in STOPS:
            try:
                print(f"{city}: {find_hotel(city, port)}")
            except StepStalled:
                print(f"{city}: caught StepStalled, and went on")
    print("the trip is planned")


if __name__ == "__main__":
    main(int(sys.argv[1]))
