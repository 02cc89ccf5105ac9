"""Plot the throughput in reports from `compare_fleet.py --json`. A bar is the mean of the seeds, and a dot is one."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean

from fleet_scenarios import SCENARIOS, Json
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

OURS, PEER = "#2563eb", "#9ca3af"


def draw(axes: Axes, rows: dict[str, list[float]], colour: str, shift: float, height: float, label: str) -> None:
    places = [i + shift for i in range(len(rows))]
    axes.barh(places, [mean(rates) for rates in rows.values()], height, color=colour, label=label)
    for place, rates in zip(places, rows.values(), strict=True):
        axes.plot(rates, [place] * len(rates), ".", color="black", markersize=3)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel="requests a second", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", metavar="REPORT", type=Path, nargs="+")
    parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="an .svg or .png file")
    args = parser.parse_args()
    runs: dict[str, list[Json]] = defaultdict(list)
    for path in args.reports:
        for run in json.loads(path.read_text())["runs"]:
            runs[run["scenario"]].append(run)

    def rates(names: list[str], side: str) -> dict[str, list[float]]:
        return {name: [run[side]["per_second"] for run in runs[name]] for name in names}

    present = [name for name in SCENARIOS if runs[name]]
    rivalled = [name for name in present if "peer" in runs[name][0]]
    reduced = [name for name in present if SCENARIOS[name].setup.our_flags]
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = bool(rivalled) + bool(reduced)
    if not panels:
        parser.error("no run has a peer, or a technique switched off")
    if rivalled:
        left = figure.add_subplot(1, panels, 1)
        draw(left, rates(rivalled, "torchmem"), OURS, -0.2, 0.4, "torchmem")
        draw(left, rates(rivalled, "peer"), PEER, 0.2, 0.4, "PyTorch")
        left.set_title("Against the peer", loc="left")
        left.legend(frameon=False)
    if reduced:
        seeds = {run["seed"] for name in reduced for run in runs[name]}
        runs["zipf"] = [run for run in runs["zipf"] if run["seed"] in seeds]
        right = figure.add_subplot(1, panels, panels)
        draw(right, rates(["zipf"] * bool(runs["zipf"]) + reduced, "torchmem"), OURS, 0, 0.6, "torchmem")
        right.set_title("With one technique switched off", loc="left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "torchmem"}):
        figure.savefig(args.out, metadata={"Date": None, "Creator": None} if args.out.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
