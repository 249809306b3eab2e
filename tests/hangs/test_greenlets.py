"""gevent, Celery on gevent, and Playwright's blocking API."""

import pytest

from support.browser import ONLY_LOOPBACK, chromium
from support.outcomes import assert_freed
from support.waiting import wait_for

PATCHED = "from gevent import monkey; monkey.patch_all()\n"

TASKS = """
import requests
from celery import Celery
from agents_sdk.guard import Guard

app = Celery("tasks", broker=os.environ["BROKER"])
app.conf.task_default_queue = os.environ["SESSION_WATCHDOG_NAMESPACE"]
web = requests.Session()
web.trust_env = False

def fetch(port):
    web.get(f"http://127.0.0.1:{port}", timeout=5)  # hangs

@app.task(name="hang")
def hang(port):
    watched("s", lambda s: fetch(port), idle=1)

@app.task(name="guarded")
def guarded(port):
    try:
        Guard("fetch", timeout=1).call(fetch, port)
    except TimeoutError:
        say("timed out")

@app.task(name="neighbour")
def neighbour(name):
    def work(s):
        for _ in range(30):
            time.sleep(0.1)
            s.touch()
    watched(name, work, idle=1)

hang.delay(os.environ["PORT"]), guarded.delay(os.environ["PORT"])
neighbour.delay("a"), neighbour.delay("b"), neighbour.apply_async(["later"], countdown=2)
app.conf.worker_redirect_stdouts = False
quiet = "--without-gossip", "--without-mingle", "--without-heartbeat"
app.worker_main(["--quiet", "worker", "-P", "gevent", "-c", "8", *quiet])
"""


@pytest.fixture
def under_gevent(tmp_path):
    """Patches before anything else is imported, as `celery worker -P gevent` does."""
    (tmp_path / "first").mkdir()
    (tmp_path / "first" / "sitecustomize.py").write_text(PATCHED)
    return {"PYTHONPATH": tmp_path / "first"}


def test_a_celery_task_on_gevent_is_freed_alone(stack, stage, serve, under_gevent):
    server = serve(filler=b".")
    agent = stage(TASKS, BROKER=stack.redis.url, PORT=server.port, **under_gevent)
    assert_freed(stack, agent, "no_progress", "# hangs", "fetch")
    agent.wait("timed out")
    wait_for(lambda: server.disconnects == 2)
    for name in ("a", "b", "later"):
        agent.wait("finished", id=name)
    assert len(stack.alerts.of("deadlock_detected")) == 1


WAITS = {
    "join": "gevent.spawn(tool).join()",
    "get": "gevent.spawn(tool).get()",
    "joinall": "gevent.joinall([gevent.spawn(tool)])",
    "pool": "gevent.pool.Pool(2).map(lambda _: tool(), [1])",
    "thread": "thread = threading.Thread(target=tool); thread.start(); thread.join()",
    "native job": "gevent.get_hub().threadpool.apply(tool)",
    "job": "ThreadPoolExecutor().submit(tool).result()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_greenlet_that_it_waits_for_is_stopped(stack, stage, under_gevent, wait):
    agent = stage(
        f"""
        import gevent.pool
        from concurrent.futures import ThreadPoolExecutor

        def tool():
            try:
                time.sleep(600)  # hangs
            finally:
                say("freed")

        def work(s):
            gevent.spawn(gevent.sleep, 600)
            {WAITS[wait]}

        gevent.spawn(watched, "s", work, idle=1)
        time.sleep(600)
        """,
        **under_gevent,
    )
    assert_freed(stack, agent, "no_progress", "# hangs", "tool")
    assert agent.said("freed") and "Traceback" not in agent.log
    left = stack.alerts.wait("session_aborted")["leftRunning"]
    assert [each["kind"] for each in left] == ["greenlet"]


def test_a_gevent_child_is_ended(stack, stage, under_gevent):
    agent = stage(
        """
        def work(s):
            child = subprocess.Popen(["sleep", "600"], stdout=subprocess.PIPE)
            gevent.spawn(lambda: say("ended", code=child.wait()))
            child.communicate()  # hangs

        import gevent
        watched("s", work, idle=1)
        time.sleep(600)
        """,
        **under_gevent,
    )
    assert_freed(stack, agent, "no_progress", "# hangs", "work")
    assert agent.wait("ended")["code"] < 0


@pytest.mark.parametrize("where", ["main()", "threading.Thread(target=main).start()"])
def test_a_playwright_script_that_spins_leaves_the_browser_usable(stack, stage, where):
    agent = stage(f"""
        from playwright.sync_api import sync_playwright

        def main():
            def spin(s):
                with s.step("open", timeout=60):
                    page = browser.new_page()
                try:
                    page.evaluate("() => {{ for (;;); }}")  # hangs
                finally:
                    page.close()
                    say("closed", pages=sum(len(each.pages) for each in browser.contexts))

            with sync_playwright() as playwright:
                path = {chromium()!r}
                browser = playwright.chromium.launch(executable_path=path, args={ONLY_LOOPBACK})
                add = lambda s: say("sum", of=browser.new_page().evaluate("1 + 1"))
                watched("s", spin, idle=1)
                watched("next", add, idle=60)
                input()

        {where}
    """)
    assert_freed(stack, agent, "no_progress", "# hangs", "spin")
    agent.wait("closed", pages=0)
    agent.wait("sum", of=2)
    agent.tell()
    agent.finish()
