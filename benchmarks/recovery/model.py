"""A model that needs eight searches before it answers, and the search. Both stall by the seed."""

import json
import random
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SEARCHES = 8
REQUEST_STALLS, SEARCH_STALLS = 0.02, 0.04
RESULT = "found " + "x" * 2_000
REPLY_TOKENS = 50


class Model(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.stalls = 0
        self.hung_searches = set()
        """Those whose caller is still connected."""
        self.billed, self.needed = Counter(), {}
        """Tokens by run: all, and those of one request for each turn."""
        self._seed, self._draws, self._lock = seed, Counter(), threading.Lock()

    def stalls_now(self, run, kind, chance):
        """A run's nth request, or nth search, has the same fate however stalls are met."""
        with self._lock:
            self._draws[run, kind] += 1
            key = f"{self._seed} {run} {kind} {self._draws[run, kind]}"
            self.stalls += (does := random.Random(key).random() < chance)
            return does

    def bill(self, run, turn, tokens):
        with self._lock:
            self.billed[run] += tokens
            if turn is not None:
                self.needed[run, turn] = min(tokens, self.needed.get((run, turn), tokens))

    def handle_error(self, request, client_address):
        """A client that gives up is what is being measured."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.server.stalls_now(self.path.split("/")[1], "search", SEARCH_STALLS):
            self.server.hung_searches.add(self)
            self._hang()
            self.server.hung_searches.discard(self)
        else:
            self._send(RESULT)

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        run = next(each["content"] for each in messages if each["role"] == "user")
        results = [str(each["content"]) for each in messages if each["role"] == "tool"]
        if sum(len(each.get("tool_calls") or ()) for each in messages) != len(results):
            self._send('{"error": {"message": "A tool call has no result."}}', 400)
            return
        turn, prompt = sum(RESULT in each for each in results), len(json.dumps(messages)) // 4
        if self.server.stalls_now(run, "request", REQUEST_STALLS):
            self.server.bill(run, None, prompt)
            self._hang()
            return
        self.server.bill(run, turn, prompt + REPLY_TOKENS)
        self._send(json.dumps(_reply(run, turn, len(results), prompt)))

    def _hang(self):
        self.close_connection = True
        try:
            self.rfile.read(1)
        except OSError:
            return

    def _send(self, text, status=200):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _reply(run, turn, number, prompt):
    message = {"role": "assistant", "content": "done"}
    if turn < SEARCHES:
        function = {"name": "search", "arguments": json.dumps({"query": f"{run}/{turn}"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    usage = {"prompt_tokens": prompt, "completion_tokens": REPLY_TOKENS}
    usage["total_tokens"] = prompt + REPLY_TOKENS
    head = {"id": "reply", "object": "chat.completion", "created": 1, "model": "model"}
    return {**head, "choices": [choice], "usage": usage}
