"""The pytest fixture in runs of pytest of their own, as in a user's project."""

import os
import subprocess
import sys
import textwrap

from integrations import staging


def test_with_the_frameworks(idle_stack, model):
    program = staging.PROGRAMS / "under_the_fixture.py"
    options = "-q", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider"
    command = [staging.PYTHON, "-m", "pytest", *options, program]
    env = os.environ | idle_stack.env | staging.environment(model)
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "22 passed" in done.stdout, done.stdout + done.stderr
    assert not idle_stack.client.exists(idle_stack.keys("reports"))


def test_in_a_users_project(tmp_path, shared_redis, namespace):
    files = {
        "shop.py": f"""
            from agents_sdk import Watchdog
            wd = Watchdog(
                {shared_redis.url!r}, namespace={namespace!r}, service="shop",
                checkpoints="sqlite:///production.db",
            )
            def order():
                with wd.session("order-1") as s:
                    s.once("reserve", lambda: 1)
                    s.once("charge", lambda: 2)
        """,
        "test_unasked.py": """
            import sys
            def test_nothing_of_ours_is_loaded():
                assert not [e for e in sys.modules if e.startswith(("agents_sdk", "session_watch"))]
        """,
        "test_shop.py": """
            import pytest, shop
            from agents_sdk import Session, SessionAborted
            pytest_plugins = ["agents_sdk.testing"]
            before = Session.step, shop.wd._runner, shop.wd.checkpoints
            @pytest.mark.parametrize("run", range(2))
            def test_abort(watchdog, run):
                watchdog.abort_at("charge")
                with pytest.raises(SessionAborted):
                    shop.order()
                assert watchdog.events("session_aborted")[0].service == "shop"
            def test_misspelt(watchdog):
                watchdog.abort_at("chrage")
                shop.order()
            def test_all_is_put_back():
                assert (Session.step, shop.wd._runner, shop.wd.checkpoints) == before
        """,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(textwrap.dedent(text))

    def run(file):
        command = [sys.executable, "-m", "pytest", "-q", file]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "1 passed" in run("test_unasked.py")
    output = run("test_shop.py")
    assert "4 passed, 1 error" in output, output
    assert "abort_at('chrage') aborted nothing" in output and "'reserve', 'charge'" in output
    assert not (tmp_path / "production.db").exists()
    with shared_redis.client() as client:
        assert not client.exists(f"watchdog:{{{namespace}}}:reports")
