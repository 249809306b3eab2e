"""The daemon's policy, as this process last heard it."""

from contextlib import suppress
from dataclasses import replace

from agents_sdk.wire.judging import records
from agents_sdk.wire.judging.policy import Policy


class HeardPolicy:
    """It outlives a keeper, so that a child forked during an outage knows what its parent heard."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.digest = ""
        """Each beat carries this, and its reply has the policy only if Redis holds another."""

    def hear(self, text: bytes | None, is_observed: bool, has_daemon: bool) -> None:
        if text:
            self.digest = records.digest(text)
            with suppress(records.BadRecord):
                self.policy = Policy.parse(records.decode(text))
        # An older daemon stores no policy, and says only this. The flag fades once it has gone.
        if (is_observed or has_daemon) and is_observed != self.policy.observe:
            self.policy = replace(self.policy, observe=is_observed)
