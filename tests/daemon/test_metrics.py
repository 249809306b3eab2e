"""What a scrape and a health check say, on real Redis and with time as a number."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from agents_sdk.wire.judging.policy import Policy
from session_watchdog.daemon.relay.relay import Relay
from session_watchdog.mqtt.address import BrokerAddress
from support.world import World, finish
from support.world_agents import connected, cut_off, report, run

ROOT = Path(__file__).parents[2]
RULES = ROOT / "prometheus" / "rules.yml"
LATENESS = "detection_lateness_seconds"

with_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="`make test` takes promtool from apt or Homebrew"
)


class Watched:
    """A daemon of the world, and its monitor."""

    def __init__(self, world):
        from session_watchdog.daemon.metrics import Monitor

        self.world, self.daemon = world, world.daemon()
        scanner = self.daemon.scanner
        del scanner.skip_record
        unused = Relay(scanner, BrokerAddress.parse("mqtt://127.0.0.1:1"))
        self.monitor = Monitor([scanner], [unused], scanner._clock)

    def come_round(self):
        finish(self.daemon.scanner._step_or_log_outage())
        self.daemon.scanner.scanned_at = self.daemon.scanner._clock()

    def page(self):
        finish(self.monitor.namespaces[0].read())
        self.monitor._page_until = 0
        return self.monitor.metrics().decode()

    def scrape(self):
        """By name without the prefix, and the values of its labels other than the namespace."""
        from prometheus_client.parser import text_string_to_metric_families

        self.daemon.scanner.scanned_at = self.daemon.scanner._clock()
        found = {}
        for family in text_string_to_metric_families(self.page()):
            for name, labels, value, *_ in family.samples:
                if labels.pop("namespace", None) == self.world.keys.namespace:
                    found[" ".join([name.removeprefix("session_watchdog_"), *labels.values()])] = (
                        value
                    )
        return found

    def state(self):
        is_ok, document = self.monitor.health()
        assert document["status"] == ("ok" if is_ok else "failing")
        return is_ok, document["namespaces"][self.world.keys.namespace]


@pytest.fixture
def world(shared_redis, namespace, tmp_path):
    name = namespace + '"\\\n{é}'
    with shared_redis.client() as client, World(client, name, tmp_path / "snapshots") as world:
        yield world


@pytest.fixture
def leader(world):
    leader = Watched(world)
    world.watched()
    return leader


def counted(scrape):
    return {name: value for name, value in scrape.items() if "_total" in name and value}


def test_verdicts_and_outcomes_are_counted_once_across_a_takeover(world, leader):
    standby, process = Watched(world), world.process()
    first = process.open("first", idle=1)
    world.watched(1.1)
    process.answer_bell()
    world.watched(0.05)
    first.touch()
    world.watched(0.2)
    assert counted(standby.scrape()) == {} and "sessions" not in standby.scrape()

    leader.daemon.kill()
    process.open("second", timeout=0.5)
    world.watched(1.5)
    assert counted(leader.scrape()) == {
        "verdicts_total no_progress": 1,
        "outcomes_total aborted": 1,
        "snapshots_total exported": 1,
    }
    assert "sessions" not in leader.scrape()
    after = standby.scrape()
    assert counted(after) == {"verdicts_total session_timeout": 1, "snapshots_total exported": 1}
    assert (after["leader"], after["sessions"], after["open_incidents"]) == (1, 1, 1)
    assert after["relay_backlog_events"] == len(world.events) == 5


def test_a_dead_process_is_a_silence_and_then_a_loss(world, leader):
    world.holder(lease=0.2).beat(run(1), run(2))
    world.watched(3)
    scrape = leader.scrape()
    assert counted(scrape) == {"verdicts_total process_silent": 2, "outcomes_total lost": 2}
    assert scrape[f"{LATENESS}_bucket silence 0.1"] == scrape[f"{LATENESS}_count silence"] == 2
    assert scrape["sessions"] == scrape["holders"] == scrape["open_incidents"] == 0


def test_no_client_can_make_up_a_label(world, leader):
    before = leader.scrape().keys()
    warnings = [report("warning", f"w{n}", cause={"reason": f"mine-{n}"}) for n in range(50)]
    known = report("warning", "w", cause={"reason": "slow_step"})
    world.holder().beat(*warnings, known, report("failed", "f"), ["report", "{"])
    world.watched(0.05)
    assert leader.scrape().keys() == before
    assert counted(leader.scrape()) == {
        "warnings_total other": 50,
        "warnings_total slow_step": 1,
        "outcomes_total abort_failed": 1,
        "records_skipped_total": 1,
    }


def test_lateness_adds_up_the_beat_the_wait_in_redis_and_the_daemon(world, leader):
    world.holder(lease=600).beat(run(deadline=10_000), clock=40_000)
    holder = world.keys("holder", "web1")
    world.redis.hincrby(holder, "clockAt", -200_000)

    def slow(call):
        world.now_ms += 500_000
        return call()

    leader.daemon.link = slow
    finish(leader.daemon.scanner.step())
    scrape = leader.scrape()
    assert scrape[f"{LATENESS}_sum stall"] == pytest.approx(30 + 200 + 2 * 500, abs=15)
    assert (scrape[f"{LATENESS}_bucket stall 60.0"], scrape[f"{LATENESS}_count stall"]) == (0, 1)


@pytest.mark.parametrize("step_ms", [-3_600_000, 3_600_000])
def test_a_step_of_the_wall_clock_is_no_lateness(world, leader, step_ms):
    world.holder().beat(run(deadline=100), clock=120)
    world.redis.hincrby(world.keys("holder", "web1"), "clockAt", step_ms)
    world.watched()
    scrape = leader.scrape()
    assert scrape[f"{LATENESS}_sum stall"] == 0.02
    assert [scrape[f"{LATENESS}_bucket stall {le}"] for le in ("0.01", "0.025", "+Inf")] == [
        0,
        1,
        1,
    ]


def test_each_holder_counts_once_wherever_its_beat_has_come_to(world, leader):
    holders = [world.holder(f"web{number}") for number in range(3)]
    for holder in holders:
        holder.beat(run(1), run(2))
    for holder in holders * 2:
        world.watched(0.05)
        holder.beat()
        scrape = leader.scrape()
        assert (scrape["holders"], scrape["sessions"]) == (3, 6)


def test_what_waits_is_counted(world, leader):
    world.policy, leader.daemon.exports = Policy(aborts_per_second=1), False
    world.holder().beat(*(run(n, deadline=0) for n in range(4)), report("snapshot", "s", "{}"))
    world.redis.zadd(world.keys("requests-pending"), {"r1": 1, "r2": 2})
    world.watched(0.05)
    names = "held_back_aborts", "export_backlog_snapshots", "pending_requests", "broker_up"
    assert [leader.scrape()[name] for name in names] == [3, 1, 2, 0]


def test_a_scrape_asks_redis_nothing_and_a_flood_of_them_shares_a_page(leader):
    leader.page()
    leader.daemon.link = None
    assert leader.monitor.metrics() is leader.monitor.metrics()


def test_health_fails_whenever_scanning_has_stopped(world):
    first, second = Watched(world), Watched(world)
    assert first.state() == (False, "starting")
    first.come_round()
    second.come_round()
    assert (first.state(), second.state()) == ((True, "leading"), (True, "standby"))

    first.daemon.link = cut_off
    first.come_round()
    assert first.state() == (False, "redis_unavailable")
    assert first.monitor.health(is_liveness=True)[0]
    scrape = first.scrape()
    assert scrape["leader"] == scrape["healthy"] == scrape["redis_up"] == 0
    first.daemon.link = connected
    first.come_round()
    assert first.state() == (True, "leading")

    world.unwatched(11)
    assert first.state() == (False, "scan_stuck")
    assert not first.monitor.health(is_liveness=True)[0]
    world.redis.hset(world.keys.meta, "v", 2)
    second.come_round()
    assert second.state() == (False, "namespace_is_newer")


def test_the_rules_name_only_what_is_served_and_the_docs_all_of_it(leader):
    page, rules = leader.page(), RULES.read_text()
    docs = (ROOT / "docs/reference/metrics.md").read_text()
    selectors = re.findall(r"(session_watchdog_\w+)(?:\{(.*?)\})?", rules)
    assert len(selectors) > 10
    for name, label in selectors:
        assert re.search(rf"(?m)^{name}\{{.*{label}", page), (name, label)
    for name in re.findall(r"# TYPE session_watchdog_(\w+)", page):
        assert f"| `{name}` |" in docs
    for alert in re.findall(r"alert: SessionWatchdog(\w+)", rules):
        assert f"| `{alert}` |" in docs
        assert f"SessionWatchdog{alert}\n" in RULES.with_name("rules.test.yml").read_text()


@with_promtool
def test_promtool_accepts_the_page_and_the_rules_and_passes_their_tests(leader):
    tests = RULES.with_name("rules.test.yml")
    for words in ["check", "metrics"], ["check", "rules", RULES], ["test", "rules", tests]:
        command = ["promtool", *words]
        result = subprocess.run(command, input=leader.page(), capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_the_daemon_alone_imports_no_metrics_library():
    source = "import sys, session_watchdog.cli.commands.serve"
    source += "; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0
