import json
import sys
from pathlib import Path

from support.servers import Process
from support.waiting import PATIENCE

EXAMPLE = Path(__file__).parents[2] / "examples" / "order_pipeline.py"


def test_an_order_hangs_is_aborted_and_resumes_without_a_second_charge(stack):
    def run(name):
        process = stack.enter_context(Process(stack.folder, name))
        return process.spawn([sys.executable, "-u", EXAMPLE], stack.env, cwd=stack.folder)

    def stages():
        listed = json.loads(stack.cli("checkpoints", "list", "order-1042", "--json").stdout)
        return {each["key"]: (each["done"], each["attempts"]) for each in listed}

    first = run("first")
    assert first.popen.wait(PATIENCE) == 1, first.log
    lines = EXAMPLE.read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, start=1) if "time.sleep" in line]
    place = f"order_pipeline.py:{number} in get_label"
    assert first.log.splitlines()[:3] == ["reserved", "charged", f"aborted in 'label' at {place}"]
    snapshot = stack.snapshot(sessionId="order-1042")
    assert (snapshot["stuckAt"], snapshot["phase"]) == (place, "DISPATCHING")
    assert stages() == {"reserve": (True, 1), "charge": (True, 1), "label": (False, 1)}

    second = run("second")
    request = stack.alerts.wait("input_needed", sessionId="order-1042")["requestId"]
    assert "shipped" not in (stack.folder / "shop.log").read_text()
    assert stack.cli("approve", request, "--by", "ann").returncode == 0
    assert second.popen.wait(PATIENCE) == 0, second.log
    labelled, _, *end = second.log.splitlines()
    assert [labelled, *end] == ["labelled", "shipped", "complete, approved by ann"]

    books = (stack.folder / "shop.log").read_text().splitlines()
    assert [line.split()[0] for line in books] == ["reserved", "charged", "labelled", "shipped"]
    assert stages().items() >= {"label": (True, 2), "ship": (True, 1)}.items()
