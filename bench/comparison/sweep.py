"""Latency and bandwidth against size, beside the peer and the floor."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from .programs import Fabric

SIZES = [8, 64, 512, 4096, 32768, 262144, 1048576]
Curves = dict[str, dict[str, list[float]]]


def measure(fabric: Fabric, rounds: int) -> Curves:
    latency: dict[str, Callable[[int], float]] = {
        "ib_write_lat on the model": lambda size: fabric.perftest("ib_write_lat", size),
        "UCX ucp_put_lat": lambda size: fabric.ucx("ucp_put_lat", size),
        "floor: one cache line": lambda _: fabric.probe("cache-line"),
    }
    bandwidth: dict[str, Callable[[int], float]] = {
        "ib_write_bw on the model": lambda size: fabric.perftest("ib_write_bw", size) * size / 1e9,
        "UCX ucp_put_bw": lambda size: fabric.ucx("ucp_put_bw", size) * size / 1e9,
        "floor: memcpy": lambda size: fabric.probe("memcpy", str(size)) * size / 1e9,
    }
    curves: Curves = {}
    for unit, series in [("microseconds", latency), ("GB/s", bandwidth)]:
        curves[unit] = {name: [] for name in series}
        for size in SIZES:
            samples = [{name: run(size) for name, run in series.items()} for _ in range(rounds)]
            for name in series:
                curves[unit][name].append(median(sample[name] for sample in samples))
    return curves


def plot(curves: Curves, path: Path) -> None:
    figure = importlib.import_module("matplotlib.figure").Figure(figsize=(10, 4), layout="tight")
    for axes, (unit, series) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        for name, values in series.items():
            axes.loglog(SIZES, values, ":" if name.startswith("floor") else "o-", label=name)
        axes.set(xlabel="message size in bytes", ylabel=unit)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path)
    print(f"wrote {path}", file=sys.stderr)
