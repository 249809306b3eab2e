"""The daemon's policy, as this process last heard it."""

from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.policy import Policy


class HeardPolicy:
    """It outlives a keeper, so that a child forked during an outage knows what its parent heard."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.digest = ""
        """Each beat carries this, and its reply has the policy only if Redis holds another."""

    def hear(self, text: bytes) -> None:
        self.digest = records.digest(text)
        try:
            self.policy = Policy.parse(records.decode(text))
        except records.BadRecord:
            self.policy = Policy(observe=True)  # It may forbid any abort, so none is safe.
