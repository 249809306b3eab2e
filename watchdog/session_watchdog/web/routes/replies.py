"""Answers that hold JSON from an agent."""

import json

from aiohttp import web


def reply(document: object, indent: int | None = None) -> web.Response:
    """Python reads and writes `NaN`, which is not JSON, and would cost a browser the whole page."""
    strict = json.loads(json.dumps(document), parse_constant=str)
    return web.json_response(text=json.dumps(strict, indent=indent))
