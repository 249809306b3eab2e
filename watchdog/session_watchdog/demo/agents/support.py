"""Awaits a reply that the model's server never sends."""

import asyncio
import sys

from agents_sdk import SessionAborted, Watchdog, current_session


async def answer(question: str, port: int) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{question}\n".encode())
        with current_session().step("call_model", idle=1):
            return await reader.readline()
    finally:
        writer.close()
        print("closed the connection")


async def main(port: int) -> None:
    wd = Watchdog(service="support")
    try:
        async with wd.session("ticket-42"):
            print(await answer("Where is my order?", port))
    except SessionAborted as error:
        print(f"caught SessionAborted ({error.reason}), and handed the ticket to a person")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
