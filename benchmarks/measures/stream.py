"""What watching a model's stream costs its reader, beside the same stream outside a session."""

import itertools
import json
import random
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pydoc_data.topics import topics

from benchmarks.stack import running_stack
from benchmarks.worker import watched

DELTAS = 4_000
FRAMINGS = "chunked", "whole"


def measure(options):
    with running_stack() as stack:
        url = stack.start(serve).hear()
        return stack.call(time_streams, url=url, rounds=options.pick(20, 1))


def _events():
    """Prose in deltas of four characters, with the fields that OpenAI's own chunks have."""
    text, padding = topics["specialnames"], random.Random(0)
    head = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "created": 1}
    head |= {"model": "gpt-4o", "service_tier": "default", "system_fingerprint": "fp_0123456789"}
    for at in range(0, 4 * DELTAS, 4):
        delta = {"content": text[at : at + 4]}
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        yield {**head, "choices": [choice], "obfuscation": "x" * padding.randrange(16)}
    yield {**head, "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": DELTAS}}


def serve():
    """Providers send each event as an HTTP chunk. A proxy that buffers sends one body."""
    data = [*(json.dumps(each, separators=(",", ":")) for each in _events()), "[DONE]"]
    events = [f"data: {each}\n\n".encode() for each in data]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in [*events, b""])

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            is_chunked = "chunked" in self.path
            body = chunks if is_chunked else b"".join(events)
            framing = ("transfer-encoding", "chunked") if is_chunked else None
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("connection", "close")
            self.send_header(*framing or ("content-length", len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def _read(client):
    began = time.thread_time()
    stream = client.chat.completions.create(model="gpt-4o", messages=[], stream=True)
    assert sum(bool(each.choices) for each in stream) == DELTAS
    return time.thread_time() - began


def time_streams(url, rounds):
    """The two take turns, and the ratio is the median of the pairs', since the machine drifts."""
    import openai

    watchdog = watched("stream")

    def read_watched(client):
        watchdog.instrument("openai")
        with watchdog.session(max_repeats=5) as session:
            seconds = _read(client)
            assert session.budget.completion_tokens == DELTAS
        watchdog.uninstrument()
        return seconds

    figures = {}
    for framing in FRAMINGS:
        client = openai.OpenAI(base_url=f"{url}/{framing}", api_key="none")
        orders = itertools.cycle(itertools.permutations([_read, read_watched]))
        pairs = [{read: read(client) for read in next(orders)} for _ in range(rounds + 1)][1:]
        floor = statistics.median(each[_read] for each in pairs)
        ratio = statistics.median(each[read_watched] / each[_read] for each in pairs)
        figures[framing] = {"watched": floor * ratio, "floor": floor}
    return figures
