"""Asking a person: a declared wait for an answer, which is kept with the checkpoints."""

import itertools
import os
from dataclasses import asdict

from agents_sdk._runtime.tasks import running_loop
from agents_sdk._session.session import WAIT_TIMEOUT_DEFAULT, Session
from agents_sdk._util import checks
from agents_sdk._util.sync_or_async import run_blocking
from agents_sdk.wire import Json, derived_id
from agents_sdk.workflow._approvals.request import Answer, Question, Request
from agents_sdk.workflow._approvals.transport import transport_of
from agents_sdk.workflow._callers import AsyncCaller, BlockingCaller, Caller
from agents_sdk.workflow._checkpoints.checkpoints import rows_of
from agents_sdk.workflow._checkpoints.phases import Phase, Phases
from agents_sdk.workflow._errors import CheckpointError

_STORED_VERSION = 1
# The declared wait outlasts ours, so that running out of time is an answer and not an abort.
_SPARE_SECONDS = 60.0


def ask(
    session: Session,
    key: str,
    question: str,
    *,
    details: object = None,
    timeout: float | None = WAIT_TIMEOUT_DEFAULT,
) -> Answer:
    """Waits until a person approves or denies, or `timeout` passes. Only an approval is true.

    As with `once`, the same `key` gets the stored answer, in this run or a later one, but only for
    the same `question` and `details`. After a timeout it asks anew.
    """
    if running_loop() is not None:
        raise RuntimeError("ask() would block the event loop. Use `await aask(...)`.")
    return run_blocking(
        _ask(BlockingCaller, session, Question.checked(key, question, details), timeout)
    )


async def aask(
    session: Session,
    key: str,
    question: str,
    *,
    details: object = None,
    timeout: float | None = WAIT_TIMEOUT_DEFAULT,
) -> Answer:
    """As `ask`, on an event loop."""
    return await _ask(AsyncCaller, session, Question.checked(key, question, details), timeout)


async def _ask(
    way: type[Caller], session: Session, question: Question, timeout: float | None
) -> Answer:
    if not isinstance(session, Session):
        raise TypeError("The first argument is not a session. Call ask(s, key, question).")
    timeout = WAIT_TIMEOUT_DEFAULT if timeout is None else checks.seconds("timeout", timeout)
    stage_rows, caller = rows_of(session).inside(f"ask: {question.key}"), way(session)
    session.touch()
    # Random, so that once the checkpoints are forgotten no old answer in Redis can count.
    name, fresh = f"question {question.digest}", os.urandom(16).hex()
    seed = _read(name, await stage_rows.remember(caller, name, _stored(seed=fresh)))["seed"]
    for number in itertools.count(1):
        id = derived_id(seed, number)
        name = f"answer {id}"
        if seed == fresh or not (stored := await stage_rows.recall(caller, name)):
            break
        if (answer := Answer(**_read(name, stored))).outcome != "expired":
            return answer
        session.touch()
    with session.waiting(question.key, timeout=timeout + _SPARE_SECONDS):
        answer = await _wait(caller, question, id, timeout)
    with session.shield():
        stored = await stage_rows.remember(caller, name, _stored(**asdict(answer)))
    return Answer(**_read(name, stored))


async def _wait(caller: Caller, question: Question, id: str, timeout: float) -> Answer:
    run = caller.session._run
    with Phases(caller.session) as phases:
        phases.move(Phase.INSPECTING)
        phases.move(Phase.BLOCKED_WAITING)
        request = Request(id, run, question, timeout)
        try:
            transport_of(run.holder).take(request)
            while not request.answer.done() and (left := request.deadline - run.clock()) > 0:
                await caller.wait(request.answer, left)
            request.give_up()
            return request.answer.result()
        finally:
            request.leave()


def _stored(**fields: object) -> Json:
    return {"v": _STORED_VERSION, **fields}


def _read(name: str, stored: Json) -> Json:
    if not isinstance(stored, dict) or stored.pop("v", None) != _STORED_VERSION:
        raise CheckpointError(
            f"The checkpoint {name!r} is not in a format that this release knows, so it is no"
            " approval. Upgrade the agent, or forget the session's checkpoints."
        )
    return stored
