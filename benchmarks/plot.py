"""Lateness and cost against the number of live sessions."""

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from benchmarks.rows import server_cores

_OURS, _PEER = "#0b6bcb", "#c2570c"


def draw(figures, paths):
    real = figures["cost"]["sizes"]
    scale = figures.get("scale")
    simulated = [scale["sessions_tenth"], scale["sessions"]] if scale else []
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    late, cost = figure.subplots(1, 2)

    for points, label, style in (
        (real, "Session Watchdog", {"marker": "o"}),
        (simulated, "with simulated holders", {"marker": "s", "mfc": "white", "ls": "--"}),
    ):
        if points:
            sessions = [each["sessions"] for each in points]
            style |= {"color": _OURS, "label": label}
            late.plot(sessions, [each["lateness"]["p99"] * 1000 for each in points], **style)
            cost.plot(sessions, [server_cores(each) * 100 for each in points], **style)
    if etcd := figures.get("etcd_lateness"):
        late.axhline(etcd["p99"] * 1000, color=_PEER, ls=":", label="etcd, with no other leases")
    if etcd := figures.get("etcd_cost"):
        points = [(each["leases"], each["cores"] * 100) for each in etcd["sizes"]]
        label = "etcd, from its cost a renewal"
        cost.plot(*zip(*points, strict=True), color=_PEER, ls=":", marker="o", label=label)

    late.set(title="From a limit running out to the alert", ylabel="p99, in ms")
    cost.set(title="Server CPU at a 15 s limit", ylabel="% of a core")
    for axes in (late, cost):
        axes.set(xscale="log", yscale="log", xlabel="Live sessions")
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 1))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.17))
    # The same figures then give the same file.
    with rc_context({"svg.hashsalt": "plot"}):
        for path in paths:
            figure.savefig(path, dpi=120, metadata={"Date": None})
