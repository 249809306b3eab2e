"""Runs the demo's scenarios in turn, and subscribes to their alerts."""

import asyncio
import json
import time
from collections.abc import AsyncIterable, Callable
from pathlib import Path
from typing import Any

from agents_sdk.wire import Json
from agents_sdk.wire.address import RedisAddress
from agents_sdk.wire.keys import Keys
from session_watchdog import Event, subscribe
from session_watchdog.cli.views import demo as view
from session_watchdog.demo.processes import NAMESPACE, DemoProcesses, Process
from session_watchdog.demo.scenarios import BLOCKED_THREAD, HANGS, HEALTHY, Result, Scenario
from session_watchdog.store.client import REDIS_ERRORS, close_client, explain, make_client

# A scenario takes 1 to 5 s. This bound is for an overloaded machine, or a failure.
WAIT_SECONDS_MAX = 30
_POLL_SECONDS = 0.02
_WORK_BEFORE_KILL_SECONDS = 0.5


class Stopped(Exception):
    """The demo cannot go on. The message is ready for the user."""


class DemoRunner:
    def __init__(self, processes: DemoProcesses, is_interrupted: Callable[[], bool]) -> None:
        self._processes = processes
        self._is_interrupted = is_interrupted
        self._address = RedisAddress.parse(processes.servers.redis_url)
        self._redis = make_client(self._address)
        self._keys = Keys(NAMESPACE)
        self._events: list[Json] = []
        self._shown = 0

    async def run(self) -> list[Result]:
        servers = self._processes.servers
        async with subscribe(
            servers.mqtt_url, redis=servers.redis_url, namespace=NAMESPACE
        ) as events:
            listener = asyncio.create_task(self._listen(events))
            try:
                return await self._run_all()
            finally:
                listener.cancel()
                await asyncio.wait([listener])
                await close_client(self._redis)

    async def _listen(self, events: AsyncIterable[Event]) -> None:
        async for event in events:
            self._events.append(event.raw)

    async def _run_all(self) -> list[Result]:
        view.scenario(HEALTHY)
        healthy = self._processes.start_agent(HEALTHY.service, self._processes.approval)
        # Having no alert would prove nothing of a session that was never watched.
        await self._until_watched(healthy, "report-1")
        started = [(scenario, await self._run_one(scenario)) for scenario in HANGS]

        view.heading(HEALTHY.title, "Its approval comes at last.")
        self._processes.approval.touch()
        await self._until(lambda: self._result(HEALTHY, healthy).is_over)
        view.output(healthy.log)
        last = int(await self._read("HGET", self._keys.meta, "seq") or 0)
        await self._until(lambda: len(self._events) >= last)
        return [self._result(*each) for each in (*started, (HEALTHY, healthy))]

    async def _run_one(self, scenario: Scenario) -> Process:
        view.scenario(scenario)
        agent = self._processes.start_agent(scenario.service, self._processes.silent_port)
        if scenario.is_killed:
            await self._until_watched(agent, "batch-12")
            await asyncio.sleep(_WORK_BEFORE_KILL_SECONDS)
            agent.kill()
        await self._until(lambda: self._result(scenario, agent).is_over)
        view.output(agent.log)
        if scenario is BLOCKED_THREAD:
            for event in self._result(scenario, agent).of("snapshot_exported"):
                view.snapshot(json.loads(Path(event["snapshotPath"]).read_bytes()))
        return agent

    def _result(self, scenario: Scenario, agent: Process) -> Result:
        events = [
            each for each in self._events[: self._shown] if each["service"] == scenario.service
        ]
        return Result(scenario, events, agent.status)

    async def _until_watched(self, agent: Process, session: str) -> None:
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        while not any(
            entry.startswith(session.encode())
            for entry in await self._read("ZRANGE", self._keys("sessions"), 0, -1)
        ):
            if agent.status is not None or time.monotonic() > deadline:
                view.output(agent.log)
                raise Stopped(f"Session {session} never reached Redis, so the demo cannot go on.")
            await self._pause()

    async def _read(self, *command: str | int) -> Any:
        try:
            return await self._redis.execute_command(*command)
        except REDIS_ERRORS as error:
            raise Stopped(self._processes.problem() or explain(self._address, error)) from None

    async def _until(self, condition: Callable[[], bool]) -> None:
        """On a timeout it just returns, and the scenario's result says what is missing."""
        deadline = time.monotonic() + WAIT_SECONDS_MAX
        while not condition() and time.monotonic() < deadline:
            await self._pause()

    async def _pause(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)
        if self._is_interrupted():
            raise Stopped("Interrupted.")
        if problem := self._processes.problem():
            raise Stopped(problem)
        for event in self._events[self._shown :]:
            view.alert(event)
        self._shown = len(self._events)
