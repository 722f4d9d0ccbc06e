"""The performance page's table and chart: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.timing import OURS


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def main(source: str, chart: str) -> None:
    leads = {}
    print(
        "| Work | jaxspeech | Fastest peer | Our lead | First call | Memory |\n" + "|---" * 6 + "|"
    )
    for row in json.loads(Path(source).read_text()):
        title, peers = row["title"].replace(" x ", " \N{MULTIPLICATION SIGN} "), row["seconds"]
        ours, peer, lead = peers.pop(OURS), "", ""
        if fastest := min(peers, key=peers.get, default=None):
            leads[title] = peers[fastest] / ours
            peer = f"{fastest}, {duration(peers[fastest])}"
            lead = f"{leads[title]:.2f}\N{MULTIPLICATION SIGN}"
        first = f"{row['first']:.1f} s", f"{row['megabytes']:,.0f} MB"
        print(f"| {' | '.join([title, duration(ours), peer, lead, *first])} |")

    figure = Figure(figsize=(9, 1 + 0.21 * len(leads)), layout="constrained")
    axes, ticks = figure.subplots(), [0.25, 0.5, 1, 2, 4, 8, 16, 32]
    colours = ["#2a7ab0" if lead >= 1 else "#d1495b" for lead in leads.values()]
    bars = axes.barh(list(leads), [lead - 1 for lead in leads.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{lead:.2f}" for lead in leads.values()], padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(leads), -1), xlabel="times as fast as the fastest peer")
    axes.set_xlim(min(leads.values()) / 1.6, max(leads.values()) * 1.6)
    ticks = [tick for tick in ticks if axes.get_xlim()[0] < tick < axes.get_xlim()[1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.tick_params(labelsize=8)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(chart)


if __name__ == "__main__":
    main(*sys.argv[1:])
