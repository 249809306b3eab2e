"""smolagents, on the `openai` client."""

import asyncio
import json
import time
from functools import partial

import harness
from harness import LONG, PRICES, add, case, run_all, warm_up, way, wd

wd.instrument("smolagents", prices=PRICES)

import smolagents  # noqa: E402
from rich.console import Console  # noqa: E402
from smolagents import ChatMessage, CodeAgent, OpenAIModel, ToolCallingAgent  # noqa: E402
from smolagents.models import get_tool_call_from_text  # noqa: E402


class Model(OpenAIModel):
    def parse_tool_calls(self, message):
        """The server answers in plain text, where a real model would call `final_answer`."""
        call = json.dumps({"name": "final_answer", "arguments": {"answer": message.content}})
        message.tool_calls = [get_tool_call_from_text(call, "name", "arguments")]
        return message


class Plain(smolagents.Tool):
    description, output_type = "A tool.", "string"
    inputs = {"query": {"type": "string", "description": "What to do."}}  # noqa: RUF012

    def __init__(self, function):
        super().__init__()
        self.name, self.function = function.__name__, function

    def forward(self, query):
        result = self.function(query)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result


def approve(query):
    return smolagents.UserInputTool()(query)


def slow_person(question):
    time.sleep(LONG)
    return "yes"


smolagents.default_tools.input = slow_person
FUNCTIONS = harness.hang_async, harness.hang_sync, harness.lookup, harness.work, approve
TOOLS = [Plain(each) for each in FUNCTIONS]
model = Model("test-model")


def quiet():
    return smolagents.AgentLogger(smolagents.LogLevel.OFF, Console(quiet=True))


def run(streams, prompt):
    return ToolCallingAgent(TOOLS, model, PROMPTS, stream_outputs=streams, logger=quiet()).run(
        prompt
    )


# Reading the templates for each agent would take most of the time.
PROMPTS = ToolCallingAgent([], model).prompt_templates
way("sync", partial(run, False), False)
way("sync-stream", partial(run, True), True)


class Coder(smolagents.Model):
    """A model of the user's own, under which there is no client."""

    def __init__(self, *codes):
        super().__init__(model_id="test-model")
        self.codes = iter(codes)

    def generate(self, messages, **_):
        # It answers with what it was last told.
        told = repr(messages[-1].content[-1]["text"])
        usage = smolagents.TokenUsage(100, 10)
        return ChatMessage(
            "assistant",
            f"<code>{next(self.codes, f'final_answer({told})')}</code>",
            token_usage=usage,
        )


def code(*codes):
    return lambda prompt: CodeAgent(TOOLS, Coder(*codes), logger=quiet()).run(prompt)


warm_up("code", code("final_answer('done')"))
add("code.one_tool", code("lookup('a')", "final_answer('done')"))
add("code.hung_tool", code("hang_sync('a')"))
add("code.recover_hung_tool", code("hang_sync('a')"), recover=2)
add("code.recover_hung_code", code("import time; time.sleep(25)"), recover=2)
add("code.recover_loop", code(*["lookup('a')"] * 4), recover=2, max_repeats=6)
add("code.hung_code", code("import time; time.sleep(25)"))


@case("retry")
def own_retries(prompt):
    once = Model("test-model", client_kwargs={"max_retries": 0})
    once.retryer.wait_seconds, once.retryer.jitter = LONG / 2, False
    return once.generate([{"role": "user", "content": prompt}]).content


@case()
def rate_limit(prompt):
    slow = Model("test-model", requests_per_minute=60 / LONG)
    return [slow.generate([{"role": "user", "content": prompt}]).content for _ in "ab"][-1]


asyncio.run(run_all())
