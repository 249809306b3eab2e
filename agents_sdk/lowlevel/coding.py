"""The formats of coding agents. `ExternalSession.follow` turns the lines of one into steps."""

from agents_sdk.integrations._coding.claude import Claude
from agents_sdk.integrations._coding.codex import Codex
from agents_sdk.integrations._coding.gemini import Gemini
from agents_sdk.integrations._coding.reader import Reader, word
from agents_sdk.integrations._coding.resuming import backoff, message_for_model

__all__ = ["FORMATS", "Reader", "backoff", "message_for_model", "word"]

FORMATS: tuple[type[Reader], ...] = Claude, Codex, Gemini
