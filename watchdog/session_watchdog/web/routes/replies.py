"""Responses that include JSON written by an agent."""

import json

from aiohttp import web


def reply(document: object, indent: int | None = None) -> web.Response:
    """Writes `NaN` and `Infinity` as strings, since a browser refuses JSON that has them."""
    strict = json.loads(json.dumps(document), parse_constant=str)
    return web.json_response(text=json.dumps(strict, indent=indent))
