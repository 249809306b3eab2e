"""Finds the model clients that a process has imported, and that nothing watches."""

import sys
from collections.abc import Iterable, Iterator

from agents_sdk._util.static import attributes_of
from agents_sdk.integrations._calls.calls import CLIENTS, Call

# By the module that is imported to call a model, the integration that watches it.
_SUPPORTED = {
    "anthropic": "anthropic",
    "google.genai": "google-genai",
    "litellm": "litellm",
    "openai": "openai",
}
_UNSUPPORTED = (
    "ai21", "aws_sdk_bedrock_runtime", "azure.ai.inference", "cerebras.cloud.sdk", "cohere",
    "dashscope", "fireworks", "google.generativeai", "groq", "huggingface_hub.inference._client",
    "ibm_watsonx_ai", "llama_api_client", "lmstudio", "mistralai", "ollama", "openrouter",
    "perplexity", "portkey_ai", "replicate", "sambanova", "together", "vertexai.generative_models",
    "writerai", "xai_sdk", "zhipuai",
)  # fmt: skip


def with_clients(names: Iterable[str]) -> set[str]:
    """With the clients under them, since what sits on a client drops deltas, usage and pauses."""
    covered = set(names)
    if not covered.issubset(CLIENTS):
        covered.update(CLIENTS)
    if "litellm" in covered:
        covered.add("openai")
    return covered


def unwatched_clients(names: Iterable[str]) -> Iterator[str]:
    """`names` are those that were given to `instrument`."""
    watched = with_clients(CLIENTS if Call.program else names)
    imported = [(each, name) for each, name in _SUPPORTED.items() if sys.modules.get(each)]
    if _has_bedrock_client("botocore.client", "BaseClient"):
        imported.append(("boto3's Bedrock client", "bedrock"))
    for client, name in imported:
        if name not in watched:
            mend = f"Add {name!r} to the names in instrument()" if watched else "Call instrument()"
            yield f"{client} is in use but not watched. {mend}."
    unsupported = [each.removesuffix("._client") for each in _UNSUPPORTED if sys.modules.get(each)]
    if _has_bedrock_client("aiobotocore.client", "AioBaseClient"):
        unsupported.append("aiobotocore's Bedrock client")
    for client in unsupported:
        yield (
            f"{client} is in use, and instrument() cannot watch it. Call it through a watched"
            " framework, or wrap its calls in steps and touch() for each token."
        )


def _has_bedrock_client(module: str, base: str) -> bool:
    """Most users of these call no model. Each client has a class, named by its service."""
    found = attributes_of(sys.modules.get(module)).get(base)
    classes: list[type] = found.__subclasses__() if isinstance(found, type) else []
    return any(each.__name__ == "BedrockRuntime" for each in classes)
