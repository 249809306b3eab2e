"""Work that resumes after an abort: checkpoints, phases, plans, and helpers for a tool's output."""

from agents_sdk.workflow._approvals.ask import aask, ask
from agents_sdk.workflow._approvals.request import Answer
from agents_sdk.workflow._checkpoints.checkpoints import Checkpoint, Checkpoints
from agents_sdk.workflow._checkpoints.phases import Phase, Phases
from agents_sdk.workflow._checkpoints.stage import Stage, current_stage
from agents_sdk.workflow._errors import (
    CheckpointError,
    IllegalMove,
    PathRefused,
    PlanFailed,
    PreflightFailed,
    Superseded,
    VerificationFailed,
)
from agents_sdk.workflow._output import mask_secrets, trim_output
from agents_sdk.workflow._paths import allowed_path
from agents_sdk.workflow._plan import Plan

__all__ = [
    "Answer",
    "Checkpoint",
    "CheckpointError",
    "Checkpoints",
    "IllegalMove",
    "PathRefused",
    "Phase",
    "Phases",
    "Plan",
    "PlanFailed",
    "PreflightFailed",
    "Stage",
    "Superseded",
    "VerificationFailed",
    "aask",
    "allowed_path",
    "ask",
    "current_stage",
    "mask_secrets",
    "trim_output",
]
