"""What every measure is told."""

from dataclasses import dataclass
from pathlib import Path

LIMIT_SECONDS = 15
"""The limit of a live session, the lease of a holder, and their equivalents in the peers."""


@dataclass(frozen=True)
class Options:
    quick: bool = False
    apart: bool = False
    profile_folder: Path | None = None

    def pick(self, full, quick):
        return quick if self.quick else full
