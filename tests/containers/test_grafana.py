"""Runs each query of the Grafana dashboard in a real Prometheus that scrapes real daemons."""

import json
import math
import re
from urllib.parse import urlencode

from containers.runtime import PROGRAMS, ROOT, get
from support.servers import Process, free_port
from support.waiting import wait_for

DASHBOARD = json.loads((ROOT / "deploy" / "grafana-dashboard.json").read_text())
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"]}
PANELS = {each["title"]: each for each in DASHBOARD["panels"]}


def expanded(query):
    """As Grafana would, with each variable at `All`."""

    def value(name):
        return "1m" if name in ("__interval", "__rate_interval") else VARIABLES[name]["allValue"]

    return re.sub(r"\$(\w+)", lambda found: value(found[1]), query)


def start_prometheus(stack):
    """Returns a function that gives each series of a query, as its labels and its value."""
    targets, address = [], f"127.0.0.1:{free_port()}"
    for _ in ("leader", "standby"):
        targets.append(f"127.0.0.1:{free_port()}")
        stack.start_daemon("--http", targets[-1])
    job = {"job_name": "daemons", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    server = stack.enter_context(Process(stack.folder / "prometheus", "prometheus"))
    (server.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    server.spawn([PROGRAMS / "prometheus", f"--web.listen-address={address}"], cwd=server.folder)
    wait_for(lambda: get(f"http://{address}/-/ready")[0] == 200, lambda: server.log)

    def series(query):
        status, body = get(f"http://{address}/api/v1/query?{urlencode({'query': expanded(query)})}")
        assert status == 200, body
        return [(it["metric"], float(it["value"][1])) for it in json.loads(body)["data"]["result"]]

    return series


def test_every_query_has_data_with_the_labels_of_its_legend_and_shows_a_hang(private_stack):
    series = start_prometheus(private_stack)

    def shown(title):
        return series(PANELS[title]["targets"][0]["expr"])

    wait_for(lambda: len(shown("Daemon CPU")) == 2, "two scrapes of both daemons", 60)
    private_stack.agent("""
        wd = Watchdog()
        try:
            with wd.session(idle=0.2):
                time.sleep(600)
        except SessionAborted:
            with wd.session():
                input()
    """)
    wait_for(lambda: any(n for it, n in shown("Outcomes") if it == {"outcome": "aborted"}))
    assert [it for it, count in shown("Hangs by reason") if count] == [{"reason": "no_progress"}]
    for title in ("Watched", "Standbys", "Open sessions", "Agent processes"):
        wait_for(lambda title=title: shown(title) == [({}, 1)], title)

    for target in (each for panel in PANELS.values() for each in panel["targets"]):
        found = series(target["expr"])
        assert any(not math.isnan(value) for _, value in found), target
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(legend <= labels.keys() for labels, _ in found), target
    for name in ("job", "namespace"):
        query, label = re.fullmatch(
            r"label_values\((.+), (\w+)\)", VARIABLES[name]["query"]
        ).groups()
        assert {labels[label] for labels, _ in series(query)} <= {
            "daemons",
            private_stack.namespace,
        }
        assert series(query)


def test_no_two_panels_share_an_id_or_a_place():
    assert len({each["id"] for each in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    cells = [
        (at["x"] + x, at["y"] + y)
        for at in (each["gridPos"] for each in DASHBOARD["panels"])
        for x in range(at["w"])
        for y in range(at["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(cells)[0] == 23
