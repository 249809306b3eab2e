"""The web server's side of its link to the daemon, which alone knows its health and metrics."""

import asyncio
import json
from typing import Literal

from aiohttp import web

ANSWER_SECONDS_MAX = 3.0
LINE_BYTES_MAX = 64 << 20


class DaemonLink:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._asked: dict[str, asyncio.Future[list[str]]] = {}

    async def until_closed(self) -> None:
        async for line in self._reader:
            if line.endswith(b"\n"):
                question, *answer = json.loads(line)
                self._asked.pop(question).set_result(answer)

    async def ask(self, question: Literal["health", "liveness", "metrics"]) -> web.Response:
        """Concurrent requests share one answer from the daemon."""
        if question not in self._asked:
            self._asked[question] = asyncio.get_running_loop().create_future()
            self._writer.write(f"{question}\n".encode())
        done, _ = await asyncio.wait([self._asked[question]], timeout=ANSWER_SECONDS_MAX)
        if not done:
            why = "The daemon does not answer: it is stuck or paused."
            return web.json_response({"status": "failing", "error": why}, status=503)
        status, content_type, body = done.pop().result()
        headers = {"Content-Type": content_type}
        return web.Response(status=int(status), body=body.encode(), headers=headers)
