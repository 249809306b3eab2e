"""When a target is sent to, and tried again. Its pauses are recorded, not slept."""

import asyncio
from contextlib import asynccontextmanager

from session_watchdog.notify.digest import Notice
from session_watchdog.notify.message import Message
from session_watchdog.notify.state import Outbox
from support.waiting import PATIENCE, until


@asynccontextmanager
async def courier_to(hook, on_pause=lambda pauses: None):
    from session_watchdog.notify.delivery import Delivery, Pace
    from session_watchdog.notify.target import Target

    def compose(digest, _room):
        return Message("news", " ".join(each.text for each in digest.notices), "info")

    async def save():
        pass

    async def sleep(seconds):
        delivery.pauses.append(seconds)
        on_pause(delivery.pauses)
        await asyncio.sleep(0)

    delivery = Delivery(Target(1, hook.url), Outbox("JSON"), Pace(5, 30), compose, save, sleep)
    delivery.pauses = []
    task = asyncio.create_task(delivery.run())
    try:
        yield delivery
    finally:
        task.cancel()


def tell(delivery, text):
    delivery.outbox.add(Notice("", text))
    delivery.has_news.set()


async def test_it_backs_off_to_a_minute_and_then_catches_up_in_one_message(webhook):
    hook = webhook()
    hook.status = 500

    def mend(pauses):
        if len(pauses) == 10:
            tell(delivery, "two")
            hook.status = 200

    async with courier_to(hook, mend) as delivery:
        tell(delivery, "one")
        await until(lambda: len(delivery.pauses) == 11)
    wait, *retries, rest = delivery.pauses
    assert (wait, wait + rest) == (5, 30)
    for pause, most in zip(retries, [1, 2, 4, 8, 16, 32, 60, 60, 60], strict=True):
        assert most / 2 <= pause <= most
    assert [each["message"] for each in hook.messages] == ["one two"]


async def test_news_that_comes_during_a_send_is_in_the_next_message_alone(webhook):
    slow, quick = webhook(), webhook()
    slow.status = None
    async with courier_to(slow) as held_up, courier_to(quick) as other:
        tell(held_up, "one")
        await until(lambda: slow.attempts)
        tell(held_up, "two")
        tell(other, "two")
        await quick.until("two")
        slow.released.set()
        await slow.until("two")
    assert [each["message"] for each in slow.messages] == ["one", "two"]


async def test_a_target_that_hangs_is_given_up_on_and_holds_few_threads(webhook, monkeypatch):
    from session_watchdog.notify import target

    monkeypatch.setattr(target, "SEND_SECONDS_MAX", 0.02)
    hook = webhook()
    hook.status = None
    hung = target.Target(1, hook.url)
    problems = [await hung.send(Message("news", "one", "info")) for _ in range(5)]
    assert problems[2:4] == [
        "it has not answered in 0.02 s",
        "earlier attempts are still waiting for it",
    ]
    await until(lambda: hook.attempts == 3)


async def test_in_the_daemon_reading_waits_for_a_burst_of_verdicts_but_not_for_ever(monkeypatch):
    from session_watchdog.notify import in_daemon

    answers = [True, True, False]
    await in_daemon.GiveWay(lambda: answers.pop(0)).wait()
    assert answers == []
    monkeypatch.setattr(in_daemon, "_BURST_SECONDS_MAX", 0.05)
    await asyncio.wait_for(in_daemon.GiveWay(lambda: True).wait(), PATIENCE)
