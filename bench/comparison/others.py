"""The figures that have no peer: system calls, an idle fabric's CPU, and the time to start."""

import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median

from .cases import KIB64, Measure
from .programs import DEADLINE, Fabric


def system_calls_per_message(fabric: Fabric, program: str, size: int) -> float:
    """The difference between a long run and a short one leaves set-up out."""
    short, long = 2000, 42000
    extra = fabric.system_calls(program, size, long) - fabric.system_calls(program, size, short)
    return max(extra, 0) / (long - short)


def start_seconds(build: Path) -> float:
    start = time.monotonic()
    command = [str(build / "uhca"), "run", "--sm", "opensm", "--", "true"]
    subprocess.run(command, check=True, timeout=DEADLINE)
    return time.monotonic() - start


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants."""
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    own = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
    children = [child for task in tasks for child in (task / "children").read_text().split()]
    return own + sum(cpu_seconds(int(child)) for child in children)


def idle_percent(fabric: Fabric) -> float:
    seconds = 5
    daemon = fabric.daemon()
    before = cpu_seconds(daemon)
    time.sleep(seconds)
    return 100 * (cpu_seconds(daemon) - before) / seconds


def measures(fabric: Fabric, rounds: int) -> dict[str, Measure]:
    found: dict[str, Measure] = {
        f"system calls a message, {program} {size} B": partial(
            system_calls_per_message, fabric, program, size
        )
        for program, size in [("ib_write_lat", 8), ("ib_write_bw", KIB64)]
    }
    found["percent of a core for an idle fabric with OpenSM"] = partial(idle_percent, fabric)
    found["seconds for `uhca run -- true` with OpenSM"] = lambda: median(
        start_seconds(fabric.build) for _ in range(rounds)
    )
    return found
