"""Measures Session Watchdog and its peers on private loopback servers, and prints the table.

Each measure replaces only its own figures in the results, so they can be taken at different
times. It exits 1 if a measure could not be taken; a missed target only shows in the table.
"""

import pkgutil
import signal
import sys
import traceback
from functools import partial
from pathlib import Path

import click

from benchmarks import table
from benchmarks.options import Options
from benchmarks.processes import ROOT, BenchError
from benchmarks.results import Results
from benchmarks.rows import rows
from session_watchdog.embedded import EmbeddedError

MEASURES = {
    "lateness": "measures.lateness:measure",
    "busy": "measures.lateness:measure_busy",
    "far": "measures.far:measure",
    "operator": "measures.operator:measure",
    "silence": "measures.silence:measure",
    "burst": "measures.burst:measure",
    "burst_of_tasks": "measures.burst:measure_with_tasks",
    "flood": "measures.flood:measure",
    "cost": "measures.cost:measure",
    "touch": "measures.touch:measure",
    "stream": "measures.stream:measure",
    "middleware": "measures.middleware:measure",
    "loop": "measures.loop:measure",
    "idle": "measures.idle:measure",
    "scale": "measures.scale:measure",
    "churn": "measures.churn:measure",
    "cluster": "measures.cluster:measure",
}
PEERS = {
    "etcd_lateness": "peers.etcd:measure_lateness",
    "temporal_cancel": "peers.temporal:measure",
    "etcd_burst": "peers.etcd:measure_burst",
    "etcd_cost": "peers.etcd:measure_cost",
}
PEER_OF = {
    "lateness": "etcd_lateness",
    "silence": "etcd_lateness",
    "operator": "temporal_cancel",
    "burst": "etcd_burst",
    "cost": "etcd_cost",
}
EVERY = MEASURES | PEERS


def _names(_context, _option, text):
    names = [each.strip() for each in text.split(",")] if text else []
    for name in names:
        if name not in EVERY:
            raise click.BadParameter(f"{name!r} is no measure. Choose from {', '.join(EVERY)}.")
    return names


@click.command(help=__doc__, epilog=f"The measures: {', '.join(EVERY)}.")
@click.option("--only", metavar="A,B", callback=_names, help="Only these, with their peers.")
@click.option("--skip", metavar="A,B", callback=_names, help="All but these.")
@click.option("--no-peers", is_flag=True, help="Keep the peers' earlier figures, if any.")
@click.option("--quick", is_flag=True, help="Small sizes, only to see that it works.")
@click.option("--apart", is_flag=True, help="Run the four fleets of `scale` one after another.")
@click.option("--report", is_flag=True, help="Measure nothing; remake the table and the plot.")
@click.option("--profile", is_flag=True, help="Only profile the daemon and the agent in a burst.")
@click.option(
    "--output",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The folder for the results.  [default: build/bench, or build/bench-quick]",
)
def main(only, skip, no_peers, quick, apart, report, profile, output):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    output = output or ROOT / "build" / ("bench-quick" if quick else "bench")
    options = Options(quick, apart)
    names = [name for name in only or MEASURES if name not in skip]
    names = dict.fromkeys(each for name in names for each in (name, PEER_OF.get(name)) if each)
    names = [name for name in names if name not in skip and not (no_peers and name in PEERS)]
    if profile:
        # Sampling slows what it samples, so these figures are kept apart.
        output = output / "profile"
        names, options = ["burst"], Options(quick, profile_folder=output)
    try:
        output.mkdir(parents=True, exist_ok=True)
        results = Results(output / "results.json", quick)
    except (BenchError, OSError) as error:
        raise click.ClickException(str(error)) from None

    failed = [] if report else [name for name in names if not _take(results, name, options)]
    if not profile:
        _report(results, output, quick)
    click.echo(f"The {'profiles' if profile else 'results'} are in {output}.", err=True)
    if failed:
        click.echo(f"Not measured, so any figures are older: {', '.join(failed)}.", err=True)
        sys.exit(1)


def _take(results, name, options):
    click.echo(f"{name:<16}", nl=False, err=True)
    try:
        results.take(name, partial(pkgutil.resolve_name(f"benchmarks.{EVERY[name]}"), options))
    except ModuleNotFoundError as error:
        click.echo(f"needs {error.name}. Use `make bench`, or pass --no-peers.", err=True)
    except (BenchError, EmbeddedError) as error:
        click.echo(f"failed. {error}", err=True)
    except Exception:
        # A peer's client can fail in any way, and the other measures are still worth having.
        click.echo(f"failed.\n{traceback.format_exc()}", err=True)
    else:
        click.echo(f"{results.measures[name]['seconds']:4.0f} s", err=True)
        return True
    return False


def _report(results, output, quick):
    judged = [row._replace(holds=None) if quick else row for row in rows(results.figures)]
    conditions = "\n".join(results.conditions())
    click.echo(f"\n{table.as_text(judged)}\n\n{conditions}")
    (output / "table.md").write_text(f"{table.as_markdown(judged)}\n\n{conditions}\n", "utf-8")
    if "cost" in results.figures:
        try:
            from benchmarks.plot import draw
        except ModuleNotFoundError as error:
            click.echo(f"The plot needs {error.name}, which `make bench` installs.", err=True)
        else:
            draw(results.figures, [output / "performance.svg", output / "performance.png"])


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
