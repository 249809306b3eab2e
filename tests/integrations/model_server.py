"""A model that speaks Chat Completions, Responses and Anthropic Messages.

The prompt, or the URL before `/v1`, says what it does: `play:CASE:ID`.
It keeps a log of each ID's requests.
"""

import asyncio
import base64
import itertools
import json
import os
import random
import re
import struct
import threading
import zlib
from collections import defaultdict
from contextlib import contextmanager, suppress

from aiohttp import web

PACE = 0.2
LAZY_PACE = 3
SLOW_PIECES = 25
PROMPT_TOKENS, COMPLETION_TOKENS = 100, 10
LOOP = " Let me check again."
ARGUMENTS = {"query": "private-argument"}
TOOLS = {
    "hung_async_tool": ["hang_async"],
    "hung_sync_tool": ["hang_sync"],
    "parallel_tools": ["work", "hang_sync"],
    "tool_loop": ["lookup"],
    "one_tool": ["lookup"],
    "slow_arguments": ["lookup"],
    "loop_arguments": ["lookup"],
    "held_argument": ["lookup"],
    "held_call": ["lookup"],
    "lookup_and_charge": ["lookup", "charge"],
    "human": ["approve"],
    "always_hangs": ["hang_sync"],
    "lookup_and_hang": ["lookup", "hang_async"],
    "until_it_changes": ["lookup"],
}


def looping(least, most):
    """One phrase without end, cut anywhere."""
    letters, sizes = itertools.cycle(LOOP), random.Random(0)
    while True:
        yield "".join(itertools.islice(letters, sizes.randint(least, most)))


def new_id(prefix):
    return f"{prefix}_{os.urandom(6).hex()}"


class Chat:
    ping = ": keep-alive\n\n"

    def __init__(self, body, has_usage):
        self.head = {"id": new_id("chat"), "created": 1, "model": body["model"]}
        asked = not body.get("stream") or body.get("stream_options", {}).get("include_usage")
        counts = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
        self.usage = (
            {**counts, "total_tokens": sum(counts.values())} if has_usage and asked else None
        )

    def chunk(self, delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {**self.head, "object": "chat.completion.chunk", "choices": [choice]}

    def call(self, tool, arguments):
        arguments = '{"answer": "done"}' if tool == "final_answer" else arguments
        function = {"name": tool, "arguments": arguments}
        return {"id": new_id("call"), "type": "function", "function": function}

    def whole(self, text, tools):
        message = {"role": "assistant", "content": None if tools else text}
        if tools:
            message["tool_calls"] = [self.call(each, json.dumps(ARGUMENTS)) for each in tools]
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if tools else "stop",
        }
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}

    def events(self, thoughts, words, tools, pieces):
        yield self.chunk({"role": "assistant", "content": ""})
        for each in thoughts:
            yield self.chunk({"reasoning_content": each})
        for each in words:
            yield self.chunk({"content": each})
        for index, tool in enumerate(tools):
            yield self.chunk({"tool_calls": [{"index": index, **self.call(tool, "")}]})
            for each in pieces:
                yield self.chunk(
                    {"tool_calls": [{"index": index, "function": {"arguments": each}}]}
                )
        yield self.chunk({}, "tool_calls" if tools else "stop")
        if self.usage:
            yield {**self.chunk({}), "choices": [], "usage": self.usage}
        yield "[DONE]"


class Responses:
    ping = ": keep-alive\n\n"

    def __init__(self, body, has_usage):
        self.head = {"id": new_id("resp"), "object": "response", "created_at": 1}
        self.head |= {"model": body["model"], "parallel_tool_calls": True, "tool_choice": "auto"}
        self.usage = None
        if has_usage:
            self.usage = {
                "input_tokens": PROMPT_TOKENS,
                "output_tokens": COMPLETION_TOKENS,
                "total_tokens": PROMPT_TOKENS + COMPLETION_TOKENS,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            }
        self.numbers = itertools.count()

    def response(self, output, status="completed"):
        usage = self.usage if status == "completed" else None
        return {**self.head, "tools": [], "status": status, "output": output, "usage": usage}

    def message(self, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        head = {"id": new_id("msg"), "type": "message", "role": "assistant"}
        return {**head, "status": "completed", "content": content}

    def call(self, tool):
        head = {"id": new_id("fc"), "type": "function_call", "call_id": new_id("call")}
        if tool == "custom":
            return {**head, "type": "custom_tool_call", "name": tool, "input": ARGUMENTS["query"]}
        return {**head, "name": tool, "arguments": json.dumps(ARGUMENTS), "status": "completed"}

    def whole(self, text, tools):
        return self.response([self.call(each) for each in tools] or [self.message(text)])

    def event(self, kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(self.numbers), **fields}

    def events(self, thoughts, words, tools, pieces):
        yield self.event("created", response=self.response([], "in_progress"))
        output = []

        def item(whole, blank, part, kind, deltas, **more):
            at = {"output_index": len(output), "item_id": whole["id"], **more}
            yield self.event("output_item.added", output_index=len(output), item=whole | blank)
            if part:
                yield self.event(part[0], part=part[1], **at)
            for each in deltas:
                yield self.event(f"{kind}.delta", delta=each, **at)
            yield self.event("output_item.done", output_index=len(output), item=whole)
            output.append(whole)

        if thoughts:
            whole = {"id": new_id("rs"), "type": "reasoning", "summary": []}
            part = "reasoning_summary_part.added", {"type": "summary_text", "text": ""}
            yield from item(whole, {}, part, "reasoning_summary_text", thoughts, summary_index=0)
        if words:
            part = "content_part.added", {"type": "output_text", "text": "", "annotations": []}
            whole = self.message("".join(words) if isinstance(words, list) else "")
            yield from item(
                whole, {"content": []}, part, "output_text", words, content_index=0, logprobs=[]
            )
        for tool in tools:
            yield from item(
                self.call(tool), {"arguments": ""}, None, "function_call_arguments", pieces
            )
        yield self.event("completed", response=self.response(output))


class Messages:
    ping = 'event: ping\ndata: {"type": "ping"}\n\n'

    def __init__(self, body, has_usage):
        self.head = {"id": new_id("msg"), "type": "message", "role": "assistant"}
        self.head |= {"model": body["model"], "stop_sequence": None}
        self.usage = {"input_tokens": 0, "output_tokens": 0}
        if has_usage:
            self.usage = {"input_tokens": PROMPT_TOKENS - 30, "cache_read_input_tokens": 30}
            self.usage["output_tokens"] = COMPLETION_TOKENS

    def call(self, tool, arguments):
        return {"type": "tool_use", "id": new_id("toolu"), "name": tool, "input": arguments}

    def whole(self, text, tools):
        content = [self.call(each, ARGUMENTS) for each in tools] or [{"type": "text", "text": text}]
        reason = "tool_use" if tools else "end_turn"
        return {**self.head, "content": content, "stop_reason": reason, "usage": self.usage}

    def events(self, thoughts, words, tools, pieces):
        usage = {**self.usage, "output_tokens": 1}
        message = {**self.head, "content": [], "stop_reason": None, "usage": usage}
        yield {"type": "message_start", "message": message}
        blocks = [
            (
                {"type": "thinking", "thinking": "", "signature": ""},
                "thinking_delta",
                "thinking",
                thoughts,
            ),
            ({"type": "text", "text": ""}, "text_delta", "text", words),
            *((self.call(each, {}), "input_json_delta", "partial_json", pieces) for each in tools),
        ]
        for index, (block, kind, key, deltas) in enumerate(each for each in blocks if each[-1]):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for each in deltas:
                yield {
                    "type": "content_block_delta",
                    "index": index,
                    "delta": {"type": kind, key: each},
                }
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": "tool_use" if tools else "end_turn", "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": self.usage}
        yield {"type": "message_stop"}


def aws_frame(data, kind="chunk"):
    names = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(">B", len(name))
        + name.encode()
        + struct.pack(">BH", 7, len(value))
        + value.encode()
        for name, value in names.items()
    )
    chunk = {"bytes": base64.b64encode(data.encode()).decode(), "p": "abc"}
    payload = (json.dumps(chunk) if kind == "chunk" else data).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class Bedrock(Messages):
    """The same events, in AWS's binary frames."""

    def frame(self, data):
        return aws_frame(data)


def encoded(format, event):
    data = event if isinstance(event, str) else json.dumps(event)
    name = f"event: {event['type']}\n" if "type" in event else ""
    return format.frame(data) if isinstance(format, Bedrock) else f"{name}data: {data}\n\n".encode()


FORMATS = {"chat/completions": Chat, "responses": Responses, "messages": Messages}
FORMATS["invoke-with-response-stream"] = Bedrock


def calls_and_results(body):
    """The ids of the tool calls in a request's history, and the result that each has."""
    calls, results = set(), {}
    history = body.get("messages") or body.get("input") or body.get("contents")
    for message in history if isinstance(history, list) else ():
        blocks = message.get("content") if isinstance(message.get("content"), list) else []
        blocks = message.get("parts", blocks)
        calls |= {each["id"] for each in message.get("tool_calls") or ()}
        for each in (message, *blocks):
            kind = each.get("type", "")
            if kind == "tool_use" or kind.endswith("_call"):
                calls.add(each.get("call_id") or each["id"])
            elif id := each.get("tool_call_id") or each.get("tool_use_id") or each.get("call_id"):
                results[id] = each.get("output") or each.get("content")
            elif result := each.get("toolResult") or each.get("functionResponse"):
                results[len(results)] = result.get("content") or result["response"]
            elif "Observation:\n" in each.get("text", ""):  # As smolagents gives them.
                results[len(results)] = each["text"]
    return calls, results


class ModelServer:
    def __init__(self):
        self.log = defaultdict(list)
        self.is_released = False

    async def answer(self, request):
        text = await request.text()
        body = {"model": "stored-model"} | json.loads(text)
        if "stream" in request.match_info["api"]:
            body["stream"] = True
        script = f"{request.path} {text} {request.headers.get('x-play')}"
        case, id = re.search(r"play:(\w+):([\w.-]+)", script).groups()
        entry = {"stream": bool(body.get("stream")), "open": True, "body": body}
        entry["overlaps"] = any(each["open"] for each in self.log[id])
        self.log[id].append(entry)
        try:
            return await self.play(request, body, case, self.log[id])
        finally:
            entry["open"] = False

    async def play(self, request, body, case, log):
        turn = len(log)
        format = FORMATS[request.match_info["api"]](body, has_usage=case != "no_usage")
        tools = TOOLS.get(case, [case[5:]] if case.startswith("call_") else [])
        calls, results = calls_and_results(body)
        if calls - results.keys():
            return web.json_response({"error": {"message": "A call has no result."}}, status=400)
        heard = (calls_and_results(each["body"])[1].values() for each in log)
        is_stuck = case == "until_it_changes" and len({str(e) for each in heard for e in each}) <= 1
        tools = tools if turn == 1 or is_stuck or case in ("tool_loop", "always_hangs") else []
        if case == "search_and_answer":
            tools = ["search" if turn == 1 else "final_answer"]
        if turn == 1:
            case = {"first_unanswered": "no_answer", "first_opens": "opens"}.get(case, case)
        if (case == "retry" and turn == 1) or (case == "busy_4_times" and turn <= 4):
            headers = {"retry-after": str(SLOW_PIECES * PACE)}
            return web.json_response({"error": {"message": "later"}}, status=429, headers=headers)
        if case in ("late", "late_twice"):
            await asyncio.sleep(SLOW_PIECES * PACE + 1.5 * (case == "late_twice"))
        if case in ("fails_once", "late_twice") and turn == 1:
            return web.json_response({"error": {"message": "Try again."}}, status=503)
        if case == "no_answer" or (case in ("silent", "opens") and not body.get("stream")):
            await asyncio.Event().wait()
        if not body.get("stream") and case != "pings":
            headers = getattr(format, "headers", None)
            return web.json_response(format.whole("done", tools), headers=headers)

        kind = "text/event-stream" if body.get("stream") else "application/json"
        ping = format.ping.encode()
        if isinstance(format, Bedrock) and body.get("stream"):
            kind, ping = "application/vnd.amazon.eventstream", format.frame('{"type": "ping"}')
        response = web.StreamResponse(headers={"content-type": kind})
        if case == "gzip":
            response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        if body.get("stream"):
            await self.stream(
                lambda event: response.write(encoded(format, event)), format, case, tools
            )
        while case in ("silent", "pings", "opens"):
            if case != "silent":
                await response.write(ping if body.get("stream") else b"\n")
            await asyncio.sleep(PACE)
        await response.write_eof()
        return response

    async def stream(self, send, format, case, tools):
        thoughts = ["hm "] * {"slow_reasoning": SLOW_PIECES, "thinks_again": 1}.get(case, 0)
        words = {
            "empty": itertools.chain(["first"], itertools.cycle(["", " ", "\n"])),
            "endless": itertools.repeat("more "),
            "until_released": itertools.chain(self.words_until_released(), ["done"]),
            "silent": ["first", "never"],
            "pings": ["first", "never"],
            "held_argument": ["Let me see."],
            "held_call": ["Let me see."],
            "slow_text": ["word "] * SLOW_PIECES,
            "loop_text": looping(200, 900),
            "loop_fast": looping(2, 8),
            "matrix": ["[0, 0, 0, 0]\n"] * 24,
        }.get(case, [] if tools else ["do", "ne"])
        arguments = json.dumps(ARGUMENTS)
        pieces = list(arguments) if case == "slow_arguments" else [arguments[:5], arguments[5:]]
        if case == "loop_reasoning":
            thoughts = looping(200, 900)
        if case == "loop_arguments":
            pieces = itertools.chain(['{"query": "'], looping(200, 900))
        is_paced = case in ("empty", "endless", "matrix") or (
            case.startswith(("slow", "loop")) and (tools or case != "slow_arguments")
        )
        for event in format.events(thoughts, words, tools, pieces):
            data = event if isinstance(event, str) else json.dumps(event)
            name = f"event: {event['type']}\n" if "type" in event else ""
            if case == "opens" and '"do"' in data:
                return
            await send(event)
            if case == "overloaded":
                await send(
                    {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
                )
                return
            if case == "held_argument" and json.dumps(pieces[0]) in data:
                await asyncio.sleep(SLOW_PIECES * PACE)
            if case == "held_call" and "Let me see." in data:
                await asyncio.sleep(SLOW_PIECES * PACE)
            if case in ("silent", "pings") and '"first"' in data:
                return
            if case == "thinks_again" and thoughts and name.endswith(("_stop\n", ".done\n")):
                thoughts = []
                await asyncio.sleep(SLOW_PIECES * PACE)
            if is_paced:
                await asyncio.sleep({"loop_fast": 1 / 300, "matrix": 0.3}.get(case, PACE))
            if case == "until_released" and "more " in data:
                await asyncio.sleep(LAZY_PACE)

    def words_until_released(self):
        while not self.is_released:
            yield "more "

    async def hosted_agent(self, request):
        """A stream in none of the three formats. After its last word come only heartbeats."""
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        word = {"type": "agent.message", "content": [{"type": "text", "text": "word "}]}
        beat = {"type": "heartbeat", "at": "2026-01-01T00:00:00Z"}
        for event in itertools.chain([word] * SLOW_PIECES, itertools.repeat(beat)):
            await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
            await asyncio.sleep(PACE)

    async def socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        body = await socket.receive_json()
        with suppress(ConnectionError):
            case = re.search(r"play:(\w+)", body["input"])[1]
            await self.stream(socket.send_json, Responses(body, has_usage=True), case, [])
        return socket

    async def add_items(self, request):
        """The conversation's id is the ID of its log."""
        self.log[request.match_info["id"]].append({"open": False, "body": await request.json()})
        return web.json_response({"object": "list", "data": []})

    async def download(self, request):
        return web.Response(body=bytes(1000))

    async def hang(self, request):
        await asyncio.Event().wait()


@contextmanager
def running():
    """Yields the server, on a thread of its own."""
    server, loop = ModelServer(), asyncio.new_event_loop()
    app = web.Application()
    app.router.add_post("/v1/conversations/{id}/items", server.add_items)
    app.router.add_post("/{script:.*}model/{model}/{api}", server.answer)
    app.router.add_post("/{script:.*}v1{beta:(?:beta)?}/models/{model}:{api}", server.answer)
    app.router.add_get("/v1/responses", server.socket)
    app.router.add_get("/bytes", server.download)
    app.router.add_post("/{script:.*}v1{beta:(?:beta)?}/{api:.+}", server.answer)
    app.router.add_get("/v1/sessions/{id}/events/stream", server.hosted_agent)
    app.router.add_get("/hang", server.hang)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start())
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
