"""More formats for the model server: Gemini's two, and Bedrock's."""

import json

from integrations.model_server import (
    ARGUMENTS,
    COMPLETION_TOKENS,
    PROMPT_TOKENS,
    Bedrock,
    Messages,
    aws_frame,
    new_id,
)

CACHED_TOKENS, THOUGHT_TOKENS = 30, 4


class Gemini:
    ping = 'data: {"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}\n\n'

    def __init__(self, body, has_usage):
        self.usage = {}
        if has_usage:
            self.usage["usageMetadata"] = {
                "promptTokenCount": PROMPT_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": COMPLETION_TOKENS - THOUGHT_TOKENS,
                "thoughtsTokenCount": THOUGHT_TOKENS,
                "totalTokenCount": PROMPT_TOKENS + COMPLETION_TOKENS,
            }

    def reply(self, parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    def whole(self, text, tools):
        calls = [{"functionCall": {"name": each, "args": ARGUMENTS}} for each in tools]
        return self.reply(calls or [{"text": text}], finishReason="STOP") | self.usage

    def events(self, thoughts, words, tools, pieces):
        """A call comes whole, after thought if it is slow. An endless one comes in pieces."""
        for each in thoughts:
            yield self.reply([{"text": each, "thought": True}])
        for each in pieces if tools and not isinstance(pieces, list) else ():
            piece = {"jsonPath": "$.query", "stringValue": each, "willContinue": True}
            yield self.reply([{"functionCall": {"partialArgs": [piece], "willContinue": True}}])
        for each in pieces if tools and len(pieces) > 2 else ():
            yield self.reply([{"text": each, "thought": True}])
        for each in words:
            yield self.reply([{"text": each}])
        yield self.whole("", tools)


class Interactions:
    ping = ": keep-alive\n\n"

    def __init__(self, body, has_usage):
        usage = {"total_input_tokens": PROMPT_TOKENS, "total_thought_tokens": THOUGHT_TOKENS}
        usage["total_output_tokens"] = COMPLETION_TOKENS - THOUGHT_TOKENS
        self.head = {"id": new_id("int"), "status": "completed", "usage": usage}

    def whole(self, text, tools):
        step = {"type": "model_output", "content": [{"type": "text", "text": text}]}
        return {**self.head, "steps": [step]}

    def events(self, thoughts, words, tools, pieces):
        for each in words:
            yield {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": each}}
        yield {"event_type": "interaction.completed", "interaction": self.head}


class Converse(Bedrock):
    def __init__(self, body, has_usage):
        counts = {
            "inputTokens": PROMPT_TOKENS - CACHED_TOKENS,
            "cacheReadInputTokens": CACHED_TOKENS,
            "outputTokens": COMPLETION_TOKENS,
            "totalTokens": PROMPT_TOKENS + COMPLETION_TOKENS,
        }
        self.usage = counts if has_usage else dict.fromkeys(counts, 0)

    def frame(self, data):
        event = json.loads(data)
        if event["type"] == "ping":
            event = self.delta(0, {"text": ""})
        return aws_frame(json.dumps({k: v for k, v in event.items() if k != "type"}), event["type"])

    def delta(self, index, delta):
        return {"type": "contentBlockDelta", "contentBlockIndex": index, "delta": delta}

    def use(self, tool, **more):
        return {"toolUse": {"toolUseId": new_id("tooluse"), "name": tool, **more}}

    def whole(self, text, tools):
        content = [self.use(each, input=ARGUMENTS) for each in tools] or [{"text": text}]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if tools else "end_turn",
            "usage": self.usage,
        }

    def events(self, thoughts, words, tools, pieces):
        yield {"type": "messageStart", "role": "assistant"}
        yield from (self.delta(0, {"reasoningContent": {"text": each}}) for each in thoughts)
        yield from (self.delta(1, {"text": each}) for each in words)
        for index, tool in enumerate(tools, start=2):
            yield {"type": "contentBlockStart", "contentBlockIndex": index, "start": self.use(tool)}
            yield from (self.delta(index, {"toolUse": {"input": each}}) for each in pieces)
            yield {"type": "contentBlockStop", "contentBlockIndex": index}
        yield {"type": "messageStop", "stopReason": "tool_use" if tools else "end_turn"}
        yield {"type": "metadata", "usage": self.usage}


class Invoke(Messages):
    @property
    def headers(self):
        names = {"input_tokens": "input", "output_tokens": "output"}
        names["cache_read_input_tokens"] = "cache-read-input"
        return {f"x-amzn-bedrock-{names[k]}-token-count": str(v) for k, v in self.usage.items()}


class Llama(Bedrock):
    """One of the models whose own format the SDK does not know."""

    def events(self, thoughts, words, tools, pieces):
        yield from ({"generation": each, "stop_reason": None} for each in words)
        metrics = {"inputTokenCount": PROMPT_TOKENS, "outputTokenCount": COMPLETION_TOKENS}
        yield {"generation": "", "stop_reason": "stop", "amazon-bedrock-invocationMetrics": metrics}


class HostedAgent(Bedrock):
    def frame(self, data):
        return aws_frame(json.loads(data).get("words", ""))

    def events(self, thoughts, words, tools, pieces):
        return ({"words": each} for each in words)


def invoked(body, has_usage):
    return (Llama if "prompt" in body else Bedrock)(body, has_usage)


BY_API = {
    "generateContent": Gemini,
    "streamGenerateContent": Gemini,
    "interactions": Interactions,
    "converse": Converse,
    "converse-stream": Converse,
    "invoke": Invoke,
    "agent-stream": HostedAgent,
    "invoke-with-response-stream": invoked,
}
