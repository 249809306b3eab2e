"""From the sessions of a real keeper, through Redis, to the limits that are proposed."""

import json
import re
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk._hosts.web.exchange import Exchange
from agents_sdk._hosts.web.routes import regex_of
from agents_sdk._keeper.measuring.histograms import (
    RUNS_FOLLOWED_MAX,
    SCOPES_A_RUN_MAX,
    STEP_NAMES_MAX,
)
from agents_sdk._model.client import Client
from agents_sdk._model.run import HISTORY_MAX
from agents_sdk._session.session import IDLE_DEFAULT, Session
from agents_sdk.integrations._calls.calls import Place, Visit
from agents_sdk.integrations._calls.options import CallOptions
from agents_sdk.integrations._calls.watches import ModelCall, ToolCall
from agents_sdk.wire.buckets import bucket_of, upper_seconds
from agents_sdk.wire.judging.policy import Policy
from session_watchdog.cli.views.suggestions import code_for
from session_watchdog.control.suggestions import suggest_limits
from session_watchdog.domain.suggestions import Histogram, suggested_seconds
from session_watchdog.store.histograms import read_histograms
from support.world import finish


def histograms(world):
    world.watched(0.1)
    found, skipped = finish(read_histograms(world.daemons[0].scanner.namespace))
    assert skipped == []
    return {(each.measure, each.step): each for each in found.values()}


def errs_long(histogram, seconds):
    return seconds <= histogram.quantile_seconds(1) <= (seconds + 0.25) * 1.19


def test_gaps_and_durations_are_those_of_the_work(world):
    work = world.process().open("job", idle=60)
    work.enter(lambda s: s.step("plan"))
    step = work.do(lambda s: s.step("call_model").__enter__())
    for gap in (1, 3, 0.5):
        world.watched(gap)
        work.touch()
    work.do(lambda s: step.__exit__(None, None, None))
    world.watched(0.5)
    assert histograms(world) == {}
    work.leave()
    found = histograms(world)
    assert errs_long(found["gap", None], 3)
    assert errs_long(found["gap", "call_model"], 3)
    assert errs_long(found["duration", "call_model"], 4.5)
    assert errs_long(found["duration", "plan"], 5.1)
    assert {each.samples for each in found.values()} == {1}


def test_a_gap_counts_for_whatever_its_limit_is_inherited_from(world):
    work = world.process().open("job", idle=60)
    work.enter(lambda s: s.step("tool", idle=30))
    work.enter(lambda s: s.step("inner"))
    world.watched(4)
    work.leave()
    found = histograms(world)
    assert errs_long(found["gap", "inner"], 4)
    assert errs_long(found["gap", "tool"], 4)
    assert errs_long(found["gap", None], 0)


@pytest.mark.parametrize("quick_steps", [0, HISTORY_MAX - 1, HISTORY_MAX * 2])
def test_a_slow_step_counts_once_however_many_quick_ones_follow_it(world, quick_steps):
    def work_slowly(session):
        with session.step("call_model"):
            world.watched(3)
        for _ in range(quick_steps):
            with session.step("parse"):
                pass

    work = world.process().open("job", idle=60)
    work.do(work_slowly)
    world.watched(0.5)
    work.leave()
    found = histograms(world)
    for measure in "gap", "duration":
        assert errs_long(found[measure, "call_model"], 3)
        assert found[measure, "call_model"].samples == 1


def test_a_slow_failure_that_the_run_survives_is_evidence_and_a_quick_one_is_not(world):
    def retry(session):
        for seconds in 0.3, 4:
            with suppress(OSError), session.step("call_model"):
                world.watched(seconds)
                raise OSError

    work = world.process().open("job", idle=60)
    work.do(retry)
    work.leave()
    durations = histograms(world)["duration", "call_model"]
    assert durations.samples == 1 and errs_long(durations, 4)


def test_the_quiet_one_of_many_parallel_steps_sets_the_gap(world):
    work = world.process().open("job", idle=60)
    steps = [
        work.do(lambda s: copy_context().run(s.step("fetch").__enter__))
        for _ in range(SCOPES_A_RUN_MAX + 1)
    ]
    for _ in range(6):
        world.watched(0.5)
        for step in steps[:-1]:
            step.touch()
    work.leave()
    assert errs_long(histograms(world)["gap", None], 3)


def test_a_declared_wait_is_neither_a_gap_nor_a_step(world):
    work = world.process().open("job", idle=60)
    work.enter(lambda s: s.waiting("approval"))
    world.watched(4)
    work.leave()
    ((series, only),) = histograms(world).items()
    assert series == ("gap", None)
    assert errs_long(only, 0)


def test_runs_that_were_aborted_or_raised_are_no_evidence(world):
    process = world.process()
    hung, broken = process.open("hung", idle=1), process.open("broken", idle=60)
    world.watched(5)
    hung.leave()
    broken.do(lambda s: s.__exit__(OSError, OSError(), None))
    assert hung.aborted
    assert histograms(world) == {}


def test_a_stall_that_was_only_observed_and_then_finished_is_evidence(world):
    world.policy = Policy(observe=True)
    work = world.process().open("slow", idle=1)
    world.watched(3)
    work.leave()
    assert errs_long(histograms(world)["gap", None], 3)
    assert world.story()[0] == "deadlock_detected"


def suggested(world):
    world.watched(0.1)
    return finish(suggest_limits(world.daemons[0].scanner.namespace, (), False, pytest.fail))


def pasted(rows):
    """The calls that the printed code makes."""
    calls = {}

    def noting(name):
        return lambda *args, **kwargs: calls.update({name: (args, kwargs)})

    wd = SimpleNamespace(**{each: noting(each) for each in ("instrument", "watch_jobs", "session")})
    names = {"wd": wd, "app": "app", "WatchdogMiddleware": noting("middleware")}
    exec("\n".join(code_for(rows)), names)
    return calls


def enter_call(work, make):
    call = make(Place(work.session._run.root, "openai", CallOptions()))
    work.enter(lambda _: Visit(call))
    return call


def test_a_models_waits_are_told_apart_as_its_limits_tell_them(world):
    work = world.process().open("job", idle=IDLE_DEFAULT)
    call = enter_call(work, lambda place: ModelCall(place, "model big"))
    for seconds in (3, 1):
        world.watched(seconds)
        call.heard(5)
    call.is_in_tool_call = True
    world.watched(4)
    call.close()
    work.leave()
    found = histograms(world)
    assert errs_long(found["firstToken", "model big"], 4)
    assert errs_long(found["tokenGap", "model big"], 1)
    # An idle limit that is pasted without `first_token` would apply to the call.
    assert errs_long(found["gap", None], 4)


def test_a_reply_that_is_not_streamed_says_nothing_of_token_gaps(world):
    work = world.process().open("job", idle=60)
    call = enter_call(work, lambda place: ModelCall(place, "model big"))
    world.watched(2)
    call.heard(500)
    call.close()
    work.leave()
    assert {row["limit"] for row in suggested(world)} == {"idle", "timeout", "first_token"}


def test_a_tools_limit_covers_the_steps_that_inherit_it(world):
    work = world.process().open("job", idle=60)
    call = enter_call(work, lambda place: ToolCall(place, "search", "openai"))
    work.enter(lambda s: s.step("fetch"))
    world.watched(4)
    call.close()
    work.leave()
    assert errs_long(histograms(world)["tool", "tool search"], 4)


def test_routes_and_jobs_get_their_own_limits_and_a_default_that_covers_the_rare_ones(world):
    process = world.process()
    process.holder.job_hosts = ["celery"]

    def serve(count, seconds, **labels):
        works = [process.open(f"work-{n}", idle=600, labels=labels) for n in range(count)]
        world.watched(seconds, step_ms=200)
        for work in works:
            work.leave()

    serve(20, 1, route="/chats/{chat}", method="POST")
    serve(1, 6, route="/export", method="GET")
    serve(20, 3, job="tasks.report", queue="")
    serve(1, 0.4, job="only a label of the user's")
    calls = pasted(suggested(world))
    assert (
        calls.pop("middleware")[1].items() >= {"idle": 15, "routes": {"/chats/{chat}": 5}}.items()
    )
    assert calls == {
        "watch_jobs": (("celery",), {"idle": 10, "jobs": {"tasks.report": 10}}),
        "session": ((), {"idle": 15}),
    }


@pytest.mark.parametrize(
    ("quick", "slow", "path"),
    [
        ("/<path:page>", "/chats/<id>", "/chats/7"),
        ("/*", "/chats/{id}", "/chats/7"),
        ("/chats/{id}", "/chats/export", "/chats/export"),
        ("/chats/{id}", "/{kind}/export", "/chats/export"),
        ("/files/{name:path}", "/files/{name}/scan", "/files/a/scan"),
    ],
)
@pytest.mark.parametrize("samples", [1, 20])
def test_a_slow_route_never_gets_the_limit_of_a_quick_one_that_matches_its_paths_too(
    world, quick, slow, path, samples
):
    world.holder().beat(
        ["samples", "route", quick, {"4": 20}], ["samples", "route", slow, {"32": samples}]
    )
    limits = pasted(suggested(world))["middleware"][1]
    assert limits["routes"] == {quick: 5, slow: 90}
    first = next(each for each in limits["routes"] if re.fullmatch(regex_of(each), path))
    assert first == slow


def test_what_a_request_does_after_its_response_does_not_count_for_its_route(world):
    work = world.process().open("request", idle=60, labels={"route": "/signup", "method": "POST"})
    work.session._run.limits.serve(client := Client())
    world.watched(1)
    client.is_served = True
    world.watched(5)
    work.leave()
    assert errs_long(histograms(world)["route", "/signup"], 1)


@pytest.mark.parametrize("is_answered_first", [False, True])
def test_a_child_counts_for_its_route_until_the_response(world, is_answered_first):
    work = world.process().open("request", idle=60, labels={"route": "/chat", "method": "POST"})
    exchange = Exchange(work.session._request, None, "", None)
    exchange.run = work.session._run
    child = Session(replace(work.session._request, id="order", idle=None, parent=True))
    work.do(lambda _: child.__enter__())
    if is_answered_first:
        exchange.finish()
    world.watched(5)
    work.do(lambda _: child.__exit__(None, None, None))
    exchange.finish()
    work.leave()
    assert errs_long(histograms(world)["route", "/chat"], 5) != is_answered_first


def test_any_name_is_pasted_as_the_same_text_and_the_slowest_model_sets_the_limit(world):
    names = ['a"b', "it's", "back\\slash", "new\nline", "\x1b[31m", "\u202e", "é😀", "x" * 200]
    world.holder().beat(
        *(["samples", "tool", f"tool {name}", {"20": 20}] for name in names),
        ["samples", "tool", "tool rare", {"20": 19}],
        ["samples", "firstToken", "model quick", {"4": 500}],
        ["samples", "firstToken", "model slow", {"32": 1}],
    )
    rows = suggested(world)
    assert pasted(rows) == {
        "instrument": ((), {"first_token": 90, "tools": dict.fromkeys(names, 10)})
    }
    assert all(line.isprintable() for line in code_for(rows))


def test_a_process_samples_a_bounded_number_of_runs_and_names(world):
    process = world.process()
    works = [process.open(f"job-{n}", idle=60) for n in range(RUNS_FOLLOWED_MAX + 20)]
    for number, work in enumerate(works):
        work.enter(lambda s, number=number: s.step(f"fetch-{number}"))
    world.watched(0.3)
    for work in works:
        work.leave()
    found = histograms(world)
    assert found["gap", None].samples == RUNS_FOLLOWED_MAX
    assert len(found) == 1 + 2 * STEP_NAMES_MAX


def test_redis_keeps_a_bounded_number_of_histograms(world):
    world.shrink(HISTOGRAMS_MAX=3)
    world.holder().beat(*(["samples", "gap", f"step-{n}", {"4": 1}] for n in range(10)))
    assert len(histograms(world)) == 3
    assert sum(name.startswith(b"histogram:") for name in world.key_names()) == 3


def test_a_repeated_chunk_counts_once_and_a_broken_key_costs_no_beat(world):
    holder = world.holder()
    chunk = holder.chunk(["samples", "gap", None, {"4": 2}])
    holder.send(chunk)
    holder.send(chunk)
    assert histograms(world)["gap", None].counts == {4: 2}
    world.redis.set(world.keys("histograms"), "junk")
    assert holder.beat(["samples", "gap", None, {"4": 1}])[0] == b"ok"


@pytest.mark.parametrize("counts", [{"128": 1}, {"v": 1}, {"1": 0}, {"1": 1.5}, [1], None])
def test_counts_that_are_no_counts_are_refused(world, counts):
    with pytest.raises(Exception, match="BADCHUNK"):
        world.holder().beat(["samples", "gap", None, counts])


@given(st.lists(st.floats(0, 1e7), min_size=20, max_size=300))
def test_the_suggestion_leaves_room_for_twice_the_longest_sample(samples):
    buckets = [bucket_of(each) for each in samples]
    assert all(upper_seconds(b) >= s * (1 - 1e-12) for b, s in zip(buckets, samples, strict=True))
    histogram = Histogram(None, "gap", None, {b: buckets.count(b) for b in buckets})
    assert suggested_seconds(histogram) >= 2 * max(samples) * (1 - 1e-12)


@pytest.mark.parametrize(
    ("counts", "seconds"),
    [({1: 19}, None), ({1: 20}, 5), ({12: 500, 24: 10}, 20), ({12: 999, 40: 1}, 300)],
)
def test_the_suggestion_is_round(counts, seconds):
    assert suggested_seconds(Histogram(None, "gap", None, counts)) == seconds


def test_the_command_proposes_limits_for_a_real_agent_and_forgets_them(idle_stack):
    assert "No samples" in idle_stack.cli("suggest").stdout
    idle_stack.agent("""
        wd = Watchdog(service="support[red]")
        async def work():
            async with wd.session() as s:
                with s.step("call_model"):
                    await asyncio.to_thread(seen.wait)
                    await asyncio.sleep(0.3)
        async def main():
            works = asyncio.gather(*(work() for _ in range(25)))
            while not wd._runner._keeper.reviews.histograms._step_names:
                await asyncio.sleep(0.02)
            seen.set()
            await works
        seen = threading.Event()
        asyncio.run(main())
    """).finish()
    table = idle_stack.cli("suggest").stdout
    assert "support[red]" in table
    assert "timeout=" in table
    services = "--service", "support[red]", "--service", "other"
    rows = json.loads(idle_stack.cli("suggest", "--json", *services).stdout)
    assert [(row["step"], row["limit"], row["samples"]) for row in rows] == [
        (None, "idle", 25),
        ("call_model", "idle", 25),
        ("call_model", "timeout", 25),
    ]
    assert all(300 <= row["longestMs"] <= row["suggestedMs"] for row in rows)
    assert idle_stack.cli("suggest", "--reset", "--service", "other").returncode == 0
    assert idle_stack.client.zcard(idle_stack.keys("histograms")) == 3
    assert "Forgot" in idle_stack.cli("suggest", "--reset").stdout
    assert idle_stack.client.keys(idle_stack.keys("histogram*")) == []
