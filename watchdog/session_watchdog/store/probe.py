"""Reads what `doctor` checks of Redis: its version, memory, writes and rights."""

from dataclasses import dataclass, field

from agents_sdk.wire.scripts import Script
from session_watchdog.store.client import Namespace
from session_watchdog.store.rights import Lacking, lacking_rights

_PROBE = Script(__package__, "probe.lua")


@dataclass(frozen=True)
class Probe:
    info: dict[str, str]
    info_problem: str | None
    write_problem: str | None
    stored_version: int
    unsent_events: int
    lacking: Lacking = field(default_factory=Lacking)


async def probe(namespace: Namespace) -> Probe:
    info, no_info, no_write, counters = await namespace.run(_PROBE)
    lines = (line.partition(":") for line in (info or b"").decode(errors="replace").splitlines())
    version, seq, sent = (int(each) if each and each.isdigit() else 0 for each in counters)
    return Probe(
        {name: value for name, _, value in lines},
        no_info and no_info.decode(errors="replace"),
        no_write and no_write.decode(errors="replace"),
        version,
        seq - sent,
        await lacking_rights(namespace),
    )
