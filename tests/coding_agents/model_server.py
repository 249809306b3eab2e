"""A scripted model on loopback, which speaks the APIs of Anthropic, OpenAI and Gemini."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPT_TOKENS, REPLY_TOKENS = 1000, 100
SUBTASK = "Do the subtask."
SLOW_WORDS = " ".join(f"word{each}" for each in range(30))
_PING_SECONDS = 0.5


@dataclass
class Reply:
    """Words, one each `gap` seconds, and then calls, as pairs of a tool and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    gap: float = 0.0
    stalls: bool = False
    """After the words there are only pings."""
    retry_after: int | None = None
    """The request is refused, as over a rate limit."""


def shell(*commands):
    return Reply(calls=[("shell", {"command": each}) for each in commands])


_TASK = {"description": "Subtask", "prompt": SUBTASK, "subagent_type": "general-purpose"}
DELEGATE = Reply(calls=[("Agent", _TASK | {"run_in_background": False})])
DELEGATE_AND_GO_ON = Reply(calls=[("Agent", _TASK | {"run_in_background": True})])


class ModelServer(ThreadingHTTPServer):
    """Gives `replies` in turn, and the last for ever. A subagent gets `subagent` in their place."""

    def __init__(self, *replies, subagent=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.is_closing = threading.Event()
        self.ids = itertools.count(1)
        self._scripts = list(replies), list(subagent)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """An agent that is stopped hangs up."""

    def reply_to(self, request):
        if not request.get("tools"):  # A side question, such as for a title.
            return Reply("{}")
        self.requests.append(request)
        first = request.get("messages", [])[:1]
        script = self._scripts[SUBTASK in json.dumps(first)]
        return script.pop(0) if len(script) > 1 else script[0]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        apis = {"/messages": _anthropic, "/responses": _openai, ":streamGenerateContent": _gemini}
        api = next((api for end, api in apis.items() if path.endswith(end)), None)
        if api is None:
            return self._refuse(404)
        reply = self.server.reply_to(request)
        if reply.retry_after is not None:
            return self._refuse(429, reply.retry_after)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in api(request, reply, self._words(reply), next(self.server.ids)):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return None

    def _words(self, reply):
        for word in reply.text.split():
            yield f"{word} "
            self.server.is_closing.wait(reply.gap)
        while reply.stalls and not self.server.is_closing.wait(_PING_SECONDS):
            if "/messages" in self.path:
                self.wfile.write(b'event: ping\ndata: {"type": "ping"}\n\n')

    def _refuse(self, status, retry_after=0):
        error = {"type": "rate_limit_error", "code": status, "message": "Not now."}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after", str(retry_after))
        self.end_headers()
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())


def _anthropic(request, reply, words, id):
    def block(index, start, deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "content": []}
    yield {
        "type": "message_start",
        "message": message | {"model": request["model"], "usage": usage},
    }
    if reply.text or reply.stalls:
        deltas = ({"type": "text_delta", "text": each} for each in words)
        yield from block(0, {"type": "text", "text": ""}, deltas)
    for index, (tool, arguments) in enumerate(reply.calls, start=bool(reply.text)):
        call = {"id": f"toolu_{id}_{index}", "name": "Bash" if tool == "shell" else tool}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        yield from block(int(index), {"type": "tool_use", "input": {}, **call}, [delta])
    end = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    yield {"type": "message_delta", "delta": end, "usage": {"output_tokens": REPLY_TOKENS}}
    yield {"type": "message_stop"}


def _openai(request, reply, words, id):
    yield {"type": "response.created", "response": {"id": f"resp_{id}"}}
    if reply.text or reply.stalls:
        item = {"type": "message", "role": "assistant", "id": f"msg_{id}", "content": []}
        yield {"type": "response.output_item.added", "item": item}
        yield from ({"type": "response.output_text.delta", "delta": each} for each in words)
        content = [{"type": "output_text", "text": reply.text}]
        yield {"type": "response.output_item.done", "item": item | {"content": content}}
    for index, (tool, arguments) in enumerate(reply.calls):
        if tool == "shell":
            tool, arguments = "exec_command", {"cmd": arguments["command"]}
        call = {"call_id": f"call_{id}_{index}", "name": tool, "arguments": json.dumps(arguments)}
        yield {"type": "response.output_item.done", "item": {"type": "function_call", **call}}
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": REPLY_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    yield {"type": "response.completed", "response": {"id": f"resp_{id}", "usage": usage}}


def _gemini(request, reply, words, id):
    def chunk(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    yield from (chunk([{"text": each}]) for each in words)
    calls = [
        {"functionCall": {"name": "run_shell_command" if tool == "shell" else tool, "args": args}}
        for tool, args in reply.calls
    ]
    usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": REPLY_TOKENS}
    usage["totalTokenCount"] = sum(usage.values())
    yield chunk(calls or [{"text": ""}], finishReason="STOP") | {"usageMetadata": usage}
