"""Bedrock through boto3, whose client is made before `instrument()`."""

import asyncio
import json
import time
from collections import defaultdict
from functools import partial

import boto3
import by_hand
from botocore.config import Config
from harness import LONG, PRICES, URL, add, case, run_all, way, wd

client = boto3.client("bedrock-runtime", config=Config(max_pool_connections=100))
wd.instrument("bedrock", prices=PRICES)


def long_pause(response, **_):
    """botocore's own pauses are random."""
    return LONG if response and response[0].status_code == 429 else None


client.meta.events.register_first("needs-retry.bedrock-runtime", long_pause)


def converse_stream(**request):
    blocks = defaultdict(dict)
    for event in client.converse_stream(**request)["stream"]:
        if start := event.get("contentBlockStart"):
            blocks[start["contentBlockIndex"]] = {
                "toolUse": {**start["start"]["toolUse"], "input": ""}
            }
        elif delta := event.get("contentBlockDelta"):
            block = blocks[delta["contentBlockIndex"]]
            if "toolUse" in block:
                block["toolUse"]["input"] += delta["delta"]["toolUse"]["input"]
            else:
                block["text"] = block.get("text", "") + delta["delta"].get("text", "")
    for each in blocks.values():
        if "toolUse" in each:
            each["toolUse"]["input"] = json.loads(each["toolUse"]["input"])
    return {"output": {"message": {"role": "assistant", "content": list(blocks.values())}}}


def converse(ask, prompt):
    messages = [{"role": "user", "content": [{"text": prompt}]}]
    while True:
        reply = ask(modelId="test-model", messages=messages)["output"]["message"]
        calls = [each["toolUse"] for each in reply["content"] if "toolUse" in each]
        if not calls:
            return reply["content"][-1]["text"]
        results = [
            {
                "toolUseId": e["toolUseId"],
                "content": [{"text": by_hand.call(e["name"], e["input"])}],
            }
            for e in calls
        ]
        messages += reply, {"role": "user", "content": [{"toolResult": each} for each in results]}


def invoke_whole(body):
    return json.loads(client.invoke_model(modelId="test-model", body=body)["body"].read())[
        "content"
    ]


def chunks(body):
    stream = client.invoke_model_with_response_stream(modelId="test-model", body=body)["body"]
    return (json.loads(each["chunk"]["bytes"]) for each in stream)


def invoke_stream(body):
    blocks, said = [], []
    for event in chunks(body):
        if "content_block" in event:
            blocks.append(event["content_block"])
            said.append("")
        elif event["type"] == "content_block_delta":
            said[-1] += list(event["delta"].values())[-1]
    return [
        block | ({"input": json.loads(text)} if "input" in block else {"text": text})
        for block, text in zip(blocks, said, strict=True)
    ]


def invoke(ask, prompt):
    messages = [{"role": "user", "content": prompt}]
    while True:
        blocks = ask(json.dumps({"messages": messages}))
        calls = [each for each in blocks if each["type"] == "tool_use"]
        if not calls:
            return blocks[-1]["text"]
        results = [
            {"tool_use_id": each["id"], "content": by_hand.call(each["name"], each["input"])}
            for each in calls
        ]
        messages += {"role": "assistant", "content": blocks}, {"role": "user", "content": results}


way("converse", partial(converse, client.converse), False)
way("converse-stream", partial(converse, converse_stream), True)
way("invoke", partial(invoke, invoke_whole), False)
way("invoke-stream", partial(invoke, invoke_stream), True)


def llama(prompt):
    return "".join(each["generation"] for each in chunks(json.dumps({"prompt": prompt})))


for play in ("slow_text", "empty"):
    add(f"llama.{play}", llama, play)


def hosted_agent(prompt):
    ids = {"agentId": "a", "agentAliasId": "b", "sessionId": "cd"}
    events = agents.invoke_agent(**ids, inputText=prompt)["completion"]
    return b"".join(each["chunk"]["bytes"] for each in events).decode()


def to_the_servers_route(request, **_):
    request.url = f"{URL}/model/agent/agent-stream"


agents = boto3.client("bedrock-agent-runtime")
agents.meta.events.register("before-send", to_the_servers_route)
for play in ("slow_text", "loop_text"):
    add(f"agent.{play}", hosted_agent, play)
add("agent.recover_first_unanswered", hosted_agent, "first_unanswered", recover=2)


@case("endless")
def unread(prompt):
    messages = [{"role": "user", "content": [{"text": prompt}]}]
    events = iter(client.converse_stream(modelId="test-model", messages=messages)["stream"])
    kept.append(events)
    next(events)
    time.sleep(600)


@case()
def other_service(_):
    def answer(**_):
        return type("Response", (), {"status_code": 200}), {"Buckets": []}

    s3.meta.events.register("before-call.s3", answer)
    return s3.list_buckets()["Buckets"]


kept, s3 = [], boto3.client("s3")
asyncio.run(run_all())
