"""The files that a run leaves: its JSON, and a plot of every ratio against its target."""

import importlib
import json
import sys
from pathlib import Path

from .ratios import Row

VERDICTS = {True: ("met", "tab:green"), False: ("missed", "tab:red"), None: ("no target", "gray")}


def write_json(report: dict[str, object], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(report, indent=2) + "\n")
    print(f"wrote {path}", file=sys.stderr)


def plot_ratios(rows: list[Row], path: Path) -> None:
    """A target is an arrowhead that points to the side on which the ratio should lie."""
    rows = [row for row in rows if row.case.peer]
    if not rows:
        return
    size = (10, 1.5 + 0.2 * len(rows))
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=size, layout="tight")
    axes = figure.subplots()
    for place, row in enumerate(rows):
        if row.case.target is not None:
            marker, label = ("<", "at most") if row.case.latency else (">", "at least")
            axes.plot(row.case.target, place, marker, color="black", fillstyle="none", label=label)
        if row.ratio is not None:
            label, colour = VERDICTS[row.met]
            axes.plot([row.case.target or row.ratio, row.ratio], [place, place], color=colour)
            axes.plot(row.ratio, place, "o", color=colour, label=label)
    names = [row.case.name + (" (failed)" if row.error else "") for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.5)
    axes.set(xscale="log", xlabel="uhca's median over its peer's", ylim=(len(rows), -1))
    axes.grid(alpha=0.3)
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    axes.legend(legend.values(), legend.keys(), loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path)
    print(f"wrote {path}", file=sys.stderr)
