"""Each host's example, run as the examples' README says."""

from pathlib import Path

import httpx
import pytest

from support.servers import free_port, is_listening
from support.waiting import PATIENCE, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples" / "hosts"


@pytest.mark.parametrize("name", ["flask", "django"])
def test_a_service_answers_504_and_goes_on(stack, start, name):
    port = free_port()
    options = f"--bind 127.0.0.1:{port} --no-control-socket --threads 8 {name}_service:app"
    service = start("-m", "gunicorn", *options.split(), folder=EXAMPLES)
    wait_for(lambda: is_listening(port), lambda: service.log, 2 * PATIENCE)
    url = f"http://127.0.0.1:{port}/sleep/"
    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
        assert http.get("3600").status_code == 504
        assert http.get("0").text == "awake"
    event = stack.alerts.wait("session_aborted")
    assert event["labels"] == {"route": "/sleep/<int:seconds>", "method": "GET"}
    assert event["stuckAt"].startswith(f"{name}_service.py")


@pytest.mark.parametrize("name", ["celery", "rq", "dramatiq", "arq"])
def test_a_worker_fails_the_hung_job_and_does_the_next(stack, start, queue, name):
    worker = start(EXAMPLES / f"{name}_jobs.py", needs_arq=name == "arq", QUEUE_URL=queue.url)
    wait_for(lambda: "awake after 1" in worker.log, lambda: worker.log, 2 * PATIENCE)
    assert stack.alerts.wait("session_aborted")["stuckAt"].startswith(f"{name}_jobs.py")
    assert stack.alerts.types() == ["deadlock_detected", "session_aborted"]
