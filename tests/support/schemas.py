"""The published JSON Schemas, and strict forms of them that refuse whatever they do not list."""

import functools
import json
from importlib.resources import files

from jsonschema import Draft202012Validator


def published(name):
    return json.loads((files("session_watchdog") / "schemas" / f"{name}.schema.json").read_text())


def _closed(node):
    if isinstance(node, list):
        return [_closed(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _closed(value) for key, value in node.items()}
    if node.get("type") == "object":
        node.setdefault("additionalProperties", False)
    if "examples" in node:
        node["enum"] = [*node["examples"], None]
    return node


@functools.cache
def strict(name):
    return Draft202012Validator(_closed(published(name)))
