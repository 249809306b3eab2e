"""The daemon shares these with the SDK, which needs them to judge offline."""

from agents_sdk.wire.judging.records import *  # noqa: F403
