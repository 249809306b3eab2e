"""Each example, run as its README says, against real servers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from support.servers import Process, free_port, is_listening
from support.waiting import PATIENCE, wait_for

EXAMPLES = Path(__file__).parents[2] / "examples"


def start(stack, name, *arguments):
    process = stack.enter_context(Process(stack.folder / name, name))
    return process.spawn([sys.executable, "-u", *arguments], stack.env)


def test_the_script_gives_up_on_one_job_and_the_subscriber_tells_of_it(stack):
    subscriber = start(stack, "subscriber", EXAMPLES / "subscriber.py")
    wait_for(lambda: "listening" in subscriber.log, lambda: subscriber.log)

    script = start(stack, "script", EXAMPLES / "script.py")
    assert script.popen.wait(PATIENCE) == 0, script.log
    lines = (EXAMPLES / "script.py").read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, start=1) if "time.sleep" in line]
    place = f"script.py:{number} in summarise"
    assert script.log.splitlines() == [
        "a summary of the letter",
        f"gave up on the contract: no_progress at {place}",
        "a summary of the invoice",
    ]

    wait_for(lambda: "freed" in subscriber.log, lambda: subscriber.log)
    assert subscriber.log.splitlines() == [
        "listening",
        f"summaries/contract hangs: no_progress at {place}",
        "summaries/contract was freed",
    ]


def test_the_service_answers_504_to_a_hung_request_and_serves_the_others(stack):
    port = free_port()
    arguments = "-m", "uvicorn", "--app-dir", EXAMPLES, "fastapi_service:app", "--port", port
    service = start(stack, "service", *arguments)
    wait_for(lambda: is_listening(port), lambda: service.log)

    url = f"http://127.0.0.1:{port}"
    with (
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        wait_for(lambda: client.get("/health").json() == {"watched": True}, "a watched service")
        hung = pool.submit(client.get, "/answer?question=hang")
        assert client.get("/answer?question=why").json() == {"answer": "You asked: why"}
        response = hung.result()
        assert client.get("/answer?question=how").json() == {"answer": "You asked: how"}

    verdict = stack.alerts.wait("session_aborted")
    assert response.status_code == 504
    assert response.json() == {"reason": "no_progress", "incident": verdict["incidentId"]}
    assert verdict["stuckAt"].endswith(" in stream_from_model")
    assert stack.alerts.types() == ["deadlock_detected", "session_aborted"]


def test_the_guarded_agent_retries_falls_back_and_wraps_up_in_time(idle_stack):
    agent = start(idle_stack, "agent", EXAMPLES / "guarded_agent.py")
    assert agent.popen.wait(PATIENCE) == 0, agent.log
    assert [line for line in agent.log.splitlines() if "daemon" not in line] == [
        "turn 1: thought about it, with no search results (ConnectionError)",
        "turn 2: thought about it, with no search results (ConnectionError)",
        "turn 3: thought about it, with no search results (BreakerOpen)",
        "turn 4: thought about it, with no search results (BreakerOpen)",
        "wrapping up after 8 attempts, with $0.008 left",
    ]
