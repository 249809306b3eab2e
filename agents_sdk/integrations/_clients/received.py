"""Tells whether a response's next HTTP chunk has been received, so that reading it cannot wait.

A reader that lags then takes such chunks several in a row. The HTTP library and the client's parser
each stay in the processor's caches for longer, which saves more time than the watching takes.
"""

import re
import weakref
from collections.abc import Callable
from typing import Any

from agents_sdk._util.static import attributes_of, module_of

# Any other class on the way may wait, or drop a chunk.
_PLAIN_MODULES = re.compile(r"(httpx|httpcore)2?(\.|$)|agents_sdk\.|anthropic\._streaming$")
_TOWARDS_THE_PARSER = "stream", "_stream", "_body", "_httpcore_stream", "_connection"
_LINKS_MAX = 10
# The end of one chunk, the size of one that is not the last, and its first byte. h11 must accept
# whatever matches, or its error would overtake the chunks that were read before.
_NEXT_CHUNK = re.compile(rb"\r\n0{0,8}[1-9a-fA-F][0-9a-fA-F]{0,8}\r\n.", re.DOTALL).match


def chunk_check(response: Any) -> Callable[[], object] | None:
    """None where there is no telling, as with HTTP/2, compression or the host's own transport."""
    headers = response.headers
    if headers.get("transfer-encoding") != "chunked" or "content-encoding" in headers:
        return None
    buffer: Any = attributes_of(_parser_of(response)).get("_receive_buffer")
    if not isinstance(attributes_of(buffer).get("_data"), bytearray):
        return None
    # For a reader that keeps up, only the last chunk's line end is there. Once the response is
    # closed, the buffer may hold another's chunks.
    ours = weakref.proxy(response)
    return lambda: len(buffer._data) > 2 and not ours.is_closed and _NEXT_CHUNK(buffer._data)


def _parser_of(link: object) -> object:
    """The connection's `h11.Connection`, or None."""
    for _ in range(_LINKS_MAX):
        if not _PLAIN_MODULES.match(module_of(type(link))):
            break
        attributes = attributes_of(link)
        if "_h11_state" in attributes:
            return attributes["_h11_state"]
        link = next((attributes[each] for each in _TOWARDS_THE_PARSER if each in attributes), None)
    return None
