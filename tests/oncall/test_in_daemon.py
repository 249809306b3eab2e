"""`serve --notify`: real daemons on a Redis with no broker, and local webhooks."""

import signal
from contextlib import nullcontext

import pytest
from click.testing import CliRunner

from session_watchdog.cli import main
from support.event_log import append
from support.waiting import wait_for

QUICK = "--notify", "--group-wait=0.1", "--group-interval=0.1"


def serve(stack, *hooks, until="following", flags=QUICK):
    env = {"SESSION_WATCHDOG_NOTIFY_URLS": " ".join(each.url for each in hooks)}
    daemon = stack.start_daemon(*flags, env=env, wait=False)
    logs(daemon, until)
    return daemon


def logs(daemon, event, count=1):
    wait_for(lambda: daemon.log.count(f'"event": "{event}"') >= count, lambda: daemon.log)


def hang(stack, name):
    facts = {"incidentId": name, "sessionId": name, "stuckAt": f"{name}.py:1 in f"}
    append(stack.client, stack.namespace, reason="no_progress", **facts)


def saved(stack):
    return stack.client.hget(stack.keys("notify"), "state") or b""


def test_only_the_leader_sends_and_a_takeover_loses_nothing(bare_stack, webhook):
    stack, hook = bare_stack, webhook()
    leader, standby = serve(stack, hook), serve(stack, hook, until="standing_by")
    hang(stack, "sent")
    logs(leader, "notified")
    hook.status = 500
    hang(stack, "unsent")
    wait_for(lambda: b"unsent.py" in saved(stack))
    # A message in flight may come twice. Just after a second failure, the next try is far off.
    attempts = max(hook.attempts, 2)
    wait_for(lambda: hook.attempts > attempts)
    leader.pause()
    hang(stack, "unread")
    assert "following" not in standby.log
    logs(standby, "target_failing")
    hook.status = 200
    hook.wait("unread.py")
    logs(standby, "notified")

    leader.resume()  # It still has unsent news, and takes itself for the leader.
    logs(leader, "standing_by")
    standby.kill()
    append(stack.client, stack.namespace, type="session_aborted", incidentId="sent")
    assert "Still open elsewhere: 2 incidents" in hook.wait("Resolved: 1 incident")["message"]
    assert leader.log.count('"notified"') <= 2
    assert [len(hook.saying(f"at {name}.py")) for name in ("sent", "unsent", "unread")] == [1, 1, 1]
    assert not any(s in leader.log + saved(stack).decode() for s in ("hunter2", "s3cret-path"))


def test_a_hung_target_delays_no_verdict_and_a_stop_waits_for_its_answer(bare_stack, webhook):
    stack, hung, quick = bare_stack, webhook(), webhook()
    hung.status = None
    agent = stack.agent("""
        wd = Watchdog(service="support")
        for name in "first", "second":
            try:
                with wd.session(name, idle=0.2):
                    time.sleep(600)
            except SessionAborted:
                say(name)
                input()
    """)
    wait_for(stack.live_sessions)  # So that it is judged in the daemon's first moments.
    daemon = serve(stack, hung, quick)
    quick.wait("first")
    wait_for(lambda: hung.attempts)
    agent.tell()
    agent.wait("second")
    quick.wait("second")
    assert hung.messages == []

    daemon.popen.send_signal(signal.SIGTERM)
    clock = stack.watch_clock()
    wait_for(lambda: stack.watch_clock() > clock + 200)  # It leads on, while it waits.
    hung.released.set()
    assert daemon.popen.wait(30) == 0
    assert len(hung.messages) == 1
    serve(stack, hung, quick)
    hung.wait("second")
    assert [each["title"].count("1 session hung") for each in hung.messages] == [1, 1]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_an_outage_of_redis_is_told_and_so_is_its_end(bare_stack, webhook, is_replaced):
    stack, hook = bare_stack, webhook()
    daemon = serve(stack, hook)
    stack.redis.kill()
    assert hook.wait("degraded (redis_unavailable)")["type"] == "failure"
    logs(daemon, "state_not_saved")
    if is_replaced:
        daemon.pause()
    stack.redis.start()
    if is_replaced:
        serve(stack, hook)
        daemon.resume()
    else:
        hook.wait("alerts may have been lost")
    hook.wait("online again")
    hang(stack, "later")
    hook.wait("later.py")


def test_it_reads_the_settings_file_and_outlives_its_broker_and_its_state(private_stack, webhook):
    stack, hook = private_stack, webhook()
    config = stack.folder / "config.toml"
    config.write_text(f"""
        [notify]
        urls = ["{hook.url}"]
        dashboard = "https://wd.example"
        group_wait = 0.1
        group_interval = "100ms"
    """)
    stack.client.hset(stack.keys("notify"), "state", '{"version": 99}')
    stack.broker.kill()
    serve(stack, flags=("--notify", "--config", config))
    hook.wait("could not be read back")
    assert stack.client.hget(stack.keys("notify"), "unreadable") == b'{"version": 99}'
    hang(stack, "one")
    assert "https://wd.example/#/incidents/one" in hook.wait("one.py")["message"]
    hook.wait("degraded (broker_unavailable)")


@pytest.mark.parametrize(
    ("flags", "file", "words"),
    [
        (["--notify"], "", "There is no URL"),
        (["--notify"], "[notify]\nurls = ['nope://s3cret']", "does not accept URL number 1"),
        (["--notify", "json://host/s3cret"], "", "SESSION_WATCHDOG_NOTIFY_URLS"),
        (["--group-wait=1"], "", "Without --notify"),
        (["--notify", "--group-wait=2d"], "", "over a day"),
        ([], "notify = 'json://host/s3cret'", "[notify]"),
        ([], "notify_urls = ['json://host/s3cret']", "[notify]"),
        ([], "urls = ['json://host/s3cret']", "belongs under [notify]"),
        ([], "[notify]\nurls = [['json://host/s3cret']]", "not a list of URLs"),
        ([], "[notify]\nurl = 'json://host/s3cret'", 'Did you mean "urls"'),
        ([], "[notify]\ngroup_wait = true", "not a duration"),
        ([], "[notify]\ngroup_wait = -1", "not a duration"),
        ([], "[notify]\ndashboard = 'http://wd/#token=s3cret'", "no token"),
    ],
)
def test_bad_settings_are_refused_and_no_url_is_repeated(tmp_path, monkeypatch, flags, file, words):
    monkeypatch.setattr("session_watchdog.util.logs.to_standard_error", nullcontext)
    monkeypatch.setattr("session_watchdog.notify.target.silence_libraries", lambda: None)
    (config := tmp_path / "config.toml").write_text(file)
    result = CliRunner().invoke(main, ["serve", "--check", "--config", str(config), *flags])
    assert (result.exit_code, words in result.output) == (2, True), result.output
    assert "s3cret" not in result.output
