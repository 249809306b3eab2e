"""A server of streamed replies, with the fields and the padding that each provider's own have."""

import json
import random
import struct
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pydoc_data.topics import topics
from string import ascii_letters
from zlib import crc32

DELTAS = 4_000
_PACE_SECONDS = 0.001


def serve():
    """A URL's path begins with the format, then the framing.

    Providers send each event as an HTTP chunk. They are `paced` if their reader keeps up, and
    `chunked` if it finds them waiting. A proxy that buffers sends them `whole`, in one body.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        _, format, framing, *_ = self.path.split("/")
        pieces = _pieces(format, is_chunked := framing != "whole")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        if is_chunked:
            self.send_header("transfer-encoding", "chunked")
        else:
            self.send_header("content-length", sum(map(len, pieces)))
        self.end_headers()
        for each in pieces if framing == "paced" else [b"".join(pieces)]:
            self.wfile.write(each)
            time.sleep(_PACE_SECONDS)

    def log_message(self, *_):
        pass


@cache
def _pieces(format, is_chunked):
    text, padding = topics["specialnames"], random.Random(0)
    deltas = [(text[at : at + 4], padding.randrange(16)) for at in range(0, 4 * DELTAS, 4)]
    events = [*_FORMATS[format](deltas), b""]
    return [b"%x\r\n%s\r\n" % (len(each), each) for each in events] if is_chunked else events


def _chat(deltas):
    head = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "created": 1}
    head |= {"model": "gpt-4o", "service_tier": "default", "system_fingerprint": "fp_0123456789"}
    for text, padding in deltas:
        choice = {"index": 0, "delta": {"content": text}, "logprobs": None, "finish_reason": None}
        yield _server_sent(**head, choices=[choice], obfuscation="x" * padding)
    yield _server_sent(**head, choices=[], usage={"prompt_tokens": 1, "completion_tokens": DELTAS})
    yield b"data: [DONE]\n\n"


def _responses(deltas):
    response = {"id": "resp_" + "x" * 48, "object": "response", "model": "gpt-4o", "output": []}
    part = {"item_id": "msg_" + "x" * 48, "output_index": 0, "content_index": 0}
    yield _server_sent(type="response.created", sequence_number=0, response=response)
    for number, (text, padding) in enumerate(deltas, start=1):
        delta = {**part, "delta": text, "logprobs": [], "obfuscation": "x" * padding}
        yield _server_sent(type="response.output_text.delta", sequence_number=number, **delta)
    response["usage"] = {"input_tokens": 1, "output_tokens": DELTAS}
    yield _server_sent(type="response.completed", sequence_number=DELTAS + 1, response=response)


def _messages(deltas):
    message = {"id": "msg_" + "x" * 24, "type": "message", "role": "assistant", "content": []}
    message |= {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 1, "output_tokens": 1}}
    yield _server_sent(type="message_start", message=message)
    block = {"type": "text", "text": ""}
    yield _server_sent(type="content_block_start", index=0, content_block=block)
    for text, padding in deltas:
        delta = {"type": "text_delta", "text": text}
        event = _server_sent(type="content_block_delta", index=0, delta=delta)
        yield event.removesuffix(b"}\n\n") + b" " * padding + b"}\n\n"
    yield _server_sent(type="content_block_stop", index=0)
    usage = {"output_tokens": DELTAS}
    yield _server_sent(type="message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    yield _server_sent(type="message_stop")


def _converse(deltas):
    yield _aws_frame("messageStart", role="assistant")
    for text, padding in deltas:
        delta = {"contentBlockIndex": 0, "delta": {"text": text}, "p": ascii_letters[:padding]}
        yield _aws_frame("contentBlockDelta", **delta)
    yield _aws_frame("contentBlockStop", contentBlockIndex=0)
    yield _aws_frame("messageStop", stopReason="end_turn")
    yield _aws_frame("metadata", usage={"inputTokens": 1, "outputTokens": DELTAS})


def _server_sent(**event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def _aws_frame(kind, **event):
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(event, separators=(",", ":")).encode()
    lengths = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)


_FORMATS = {"chat": _chat, "responses": _responses, "messages": _messages, "converse": _converse}
