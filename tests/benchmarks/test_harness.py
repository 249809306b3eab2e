import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_measures_taken_at_different_times_make_one_table(tmp_path):
    for names in ("lateness", "operator,silence"):
        done = bench("--quick", "--no-peers", "--only", names, "--output", tmp_path)
        assert done.returncode == 0, done.stderr

    measures = json.loads((tmp_path / "results.json").read_text())["measures"]
    assert list(measures) == ["lateness", "operator", "silence"]
    assert measures["lateness"]["figures"]["caught"]["samples"] == 20
    lines = (tmp_path / "table.md").read_text().splitlines()
    ours = dict(line.split(" | ")[:2] for line in lines if line.startswith("| "))
    assert ours["| A limit runs out, to the subscriber, p99"].endswith("s")
    assert ours["| `process_silent` after the lease, p99"].endswith("s")
    assert ours["| Early verdicts, in any measure"] == "0"
    assert ours["| `touch()`"] == ""


def test_each_of_our_measures_finds_what_it_imports_from_the_product():
    code = (
        "import pkgutil; from benchmarks.__main__ import MEASURES;"
        " [pkgutil.resolve_name('benchmarks.' + each) for each in MEASURES.values()]"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_row_holds_only_within_its_target_and_with_both_figures(tmp_path):
    figures = {
        "lateness": {"subscriber": {"p99": 0.01}, "caught": {"p99": 0.021}},
        "etcd_lateness": {"p99": 0.5},
        "operator": {"p50": 0.001},
    }
    measures = {k: {"figures": v, "machine": "", "busy_before": 0} for k, v in figures.items()}
    document = {"version": 1, "quick": False, "measures": measures}
    (tmp_path / "results.json").write_text(json.dumps(document))

    assert bench("--report", "--output", tmp_path).returncode == 0
    table = (tmp_path / "table.md").read_text()
    assert "subscriber, p99 | 10 ms | etcd 500 ms | 1/50 | 1/25 | yes |" in table
    assert "caught, p99 | 21 ms | etcd 500 ms | 1/23.8 | 1/25 | NO |" in table
    assert "agent, p50 | 1 ms |  |  | 1/500 |  |" in table
    assert "does not hold quick results" in bench("--quick", "--output", tmp_path).stderr
