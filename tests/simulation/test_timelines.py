"""Seeded timelines of faults. To rerun one, or to try others:

SIMULATION_SEEDS=17 pytest tests/simulation
SIMULATION_SEEDS=1000-3000 pytest tests/simulation
"""

import os
from collections import Counter

import pytest

from agents_sdk._inspect.claims import Claims
from agents_sdk._keeper.beating.outbox import Outbox
from agents_sdk._keeper.measuring.leases import Leases
from agents_sdk.wire.scripts import BEAT
from session_watchdog.daemon import leadership
from session_watchdog.domain import reports
from session_watchdog.store import leader
from support.simulation import Simulation
from support.world import World

_FIRST, _, _LAST = os.environ.get("SIMULATION_SEEDS", "0-59").partition("-")
SEEDS = range(int(_FIRST), int(_LAST or _FIRST) + 1)


@pytest.fixture
def simulate(shared_redis, namespace, tmp_path):
    def simulate(seed, enforce_offline=False):
        with World(client, namespace, tmp_path / str(seed)) as world:
            simulation = Simulation(world, seed, enforce_offline)
            try:
                simulation.run()
            except Exception as error:
                error.add_note(
                    f"At {world.now_ms} ms. Rerun: SIMULATION_SEEDS={seed} pytest tests/simulation"
                )
                raise
            return simulation.counts

    with shared_redis.client() as client:
        yield simulate


@pytest.mark.parametrize(
    "seeds",
    [SEEDS[start : start + 10] for start in range(0, len(SEEDS), 10)],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
def test_the_promises_hold_through_faults(simulate, seeds):
    for seed in seeds:
        simulate(seed)


def test_the_promises_hold_through_faults_for_agents_that_enforce_offline(simulate):
    for seed in SEEDS[::12]:
        simulate(seed, enforce_offline=True)


def test_the_timelines_reach_every_fault_and_every_outcome(simulate):
    wanted = {
        *("request lost", "reply lost", "late", "repeated", "redis away", "redis forgets"),
        *("process frozen", "process cut off", "process killed"),
        *("daemon paused", "daemon cut off", "daemon killed"),
        *("session_aborted", "session_recovered", "session_ended", "session_lost"),
        *("abort_failed", "history_lost", "snapshot_exported", "knot", "step_recovered"),
    }
    counts = Counter()
    for seed in range(40):
        counts += simulate(seed)
        if wanted <= counts.keys():
            break
    assert wanted - counts.keys() == set()


def test_a_seed_always_gives_the_same_faults(simulate):
    assert simulate(5) == simulate(5)


def plant(monkeypatch, script, right, wrong):
    assert script.source.count(right) == 1
    monkeypatch.setattr(script, "source", script.source.replace(right, wrong))


def a_freeze_earns_no_credit(monkeypatch):
    monkeypatch.setattr(Leases, "credited", lambda _, lease, scope, since, limit: since + limit)


def renewals_are_not_sent(monkeypatch):
    monkeypatch.setattr(Outbox, "renew", lambda *_: None)


def the_watch_clock_runs_fast(monkeypatch):
    tick = leadership.Leadership.tick

    async def fast(self, *arguments):
        self._ticked_at -= 0.1
        return await tick(self, *arguments)

    monkeypatch.setattr(leadership.Leadership, "tick", fast)


def a_gap_in_the_beats_goes_unnoticed(monkeypatch):
    plant(monkeypatch, BEAT, "chunk.after ~= stored or ", "")


def a_recovery_is_called_an_abort(monkeypatch):
    monkeypatch.setitem(reports._FINAL_TYPES, "recovered", "session_aborted")


def a_step_is_saved_while_its_job_runs(monkeypatch):
    monkeypatch.setattr(Claims, "live", lambda _: [])


def a_dead_holders_bell_is_kept(monkeypatch):
    plant(monkeypatch, leader._FORGET, "'bell:', ", "")


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (a_freeze_earns_no_credit, "kept its limit|and has incidents"),
        (renewals_are_not_sent, "kept its limit"),
        (the_watch_clock_runs_fast, "was not silent"),
        (a_gap_in_the_beats_goes_unnoticed, "kept its limit|never freed|never reported"),
        (a_recovery_is_called_an_abort, "has not stopped"),
        (a_step_is_saved_while_its_job_runs, "job still ran|step has not stopped"),
        (a_dead_holders_bell_is_kept, "bell:"),
    ],
)
def test_a_fault_planted_in_the_code_is_caught_and_its_seed_printed(
    simulate, monkeypatch, fault, complaint
):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=complaint) as caught:
        for seed in range(100):
            simulate(seed)
    assert f"SIMULATION_SEEDS={seed} " in caught.value.__notes__[0]
