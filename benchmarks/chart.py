"""Draws the README's chart: python benchmarks/chart.py RESULTS.json docs/speed.png"""

import json
import pathlib
import sys

from matplotlib.figure import Figure

WORK = "top-10 beside the peers"


def main(results: str, picture: str) -> None:
    report = json.loads(pathlib.Path(results).read_text())
    times = {row["who"]: row["value"] for row in report["rows"] if row["work"] == WORK}
    if not times:
        sys.exit(f"{results} has no results of the scoring suite")
    names = sorted(times, key=times.__getitem__, reverse=True)
    figure = Figure(figsize=(7, 2.3), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6fb2" if name == "mxpool" else "#b5b5b5" for name in names]
    bars = axes.barh(names, [times[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.3g s", padding=3)
    axes.set_title("The best 10 of 2,997,129 items, for 1000 queries of 64 floats", loc="left")
    axes.set_xlabel(report["setting"], fontsize="small")
    axes.set_xticks([])
    axes.margins(x=0.1)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
