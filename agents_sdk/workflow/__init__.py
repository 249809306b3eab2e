"""Work that resumes after an abort: checkpoints, phases, plans, and helpers for a tool's output."""

from agents_sdk.workflow._checkpoints import Checkpoint, Checkpoints
from agents_sdk.workflow._errors import (
    CheckpointError,
    IllegalMove,
    PreflightFailed,
    Superseded,
    VerificationFailed,
)
from agents_sdk.workflow._phases import Phase, Phases
from agents_sdk.workflow._stage import Stage, current_stage

__all__ = [
    "Checkpoint",
    "CheckpointError",
    "Checkpoints",
    "IllegalMove",
    "Phase",
    "Phases",
    "PreflightFailed",
    "Stage",
    "Superseded",
    "VerificationFailed",
    "current_stage",
]
