"""Starts this folder's programs in .venv-more-frameworks, with the harness of `integrations/`."""

import os
from pathlib import Path

from integrations import staging

PROGRAMS = Path(__file__).with_name("programs")
PYTHON = staging.ROOT / ".venv-more-frameworks/bin/python"
OLDEST = staging.ROOT / ".tools/oldest-more-frameworks/site-packages"

# No library may ask anyone but the test's own server for anything.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_SECRET_ACCESS_KEY": "none",
    "AWS_DEFAULT_REGION": "us-east-1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "GOOGLE_API_KEY": "none",
    "GOOGLE_GENAI_USE_VERTEXAI": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "NO_GCE_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
}


def start(stack, model, path, *arguments, env=None, **options):
    assert PYTHON.exists(), "Run these tests with `make test-more-frameworks`."
    assert OLDEST.exists() or not staging.IS_OLDEST, "Run `make test-more-frameworks OLDEST=1`."
    folders = [staging.ROOT, staging.PROGRAMS, *[OLDEST] * staging.IS_OLDEST]
    env = {
        **(env or {}),
        **OFFLINE,
        "AWS_ENDPOINT_URL": model.url,
        "GOOGLE_GEMINI_BASE_URL": model.url,
        # CrewAI keeps its settings and its tasks' outputs there.
        "HOME": str(stack.folder),
        "XDG_DATA_HOME": str(stack.folder),
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
    }
    return staging.start(stack, model, path, *arguments, env=env, python=PYTHON, **options)
