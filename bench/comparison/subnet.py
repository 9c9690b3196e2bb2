"""Bringing a fat tree up with `opensm -o`, on uhca and on ibsim."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from .cases import Case
from .opensm import DEADLINE, time_opensm
from .programs import SYSTEM, Environment, standing_fabric

SMALL, LARGE = "fat-tree:36,2", "fat-tree:36,3"
TARGET = 0.8
LARGE_ROUNDS = 3  # Each takes minutes.


def peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


@contextlib.contextmanager
def running_ibsim(topology: str) -> Iterator[tuple[int, Environment]]:
    """Gives its process ID, and the environment of a program on its first host."""
    libraries = list(Path("/usr/lib").glob("*/umad2sim/libumad2sim.so"))
    if not libraries:
        raise RuntimeError("ibsim is missing: install ibsim-utils")
    name = f"uhca-bench-{os.getpid()}"
    environment = SYSTEM | {"IBSIM_SOCKNAME": name}
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(topology)
        file.flush()
        limits = ["-N", "20000", "-S", "2000", "-P", "100000", "-L", "49152"]
        command = ["ibsim", "-s", "-n", *limits, file.name]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as ibsim:
            try:
                deadline = time.monotonic() + DEADLINE
                while f"@{name}:ctl" not in Path("/proc/net/unix").read_text(errors="replace"):
                    if ibsim.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError("ibsim did not start")
                    time.sleep(0.05)
                yield ibsim.pid, environment | {"LD_PRELOAD": str(libraries[0])}
            finally:
                ibsim.kill()


class Subnet:
    """One shape. Each of its measures returns seconds, and notes the simulator's peak memory."""

    def __init__(self, build: Path, shape: str) -> None:
        self.build = build
        self.options = ("--topology", shape, "--sm", "none")
        self.our_megabytes: list[float] = []
        self.peer_megabytes: list[float] = []

    @cached_property
    def short_format(self) -> str:
        """The tree as ibsim likes it best: nodes and cables only, with host0 first."""
        with standing_fabric(self.build, *self.options) as fabric:
            discovered = fabric.uhca("run", "--", "ibnetdiscover")
        bare = re.sub(r"\s*#.*|^\w+=.*\n|\(\w+\) *", "", discovered, flags=re.MULTILINE)
        return "\n\n".join(reversed(bare.strip().replace("Ca\t", "Hca\t").split("\n\n"))) + "\n"

    def on_uhca(self) -> float:
        with standing_fabric(self.build, *self.options) as fabric:
            seconds = time_opensm(fabric.environment(0))
            self.our_megabytes.append(peak_megabytes(fabric.daemon()))
        return seconds

    def on_ibsim(self) -> float:
        with running_ibsim(self.short_format) as (pid, environment):
            seconds = time_opensm(environment)
            self.peer_megabytes.append(peak_megabytes(pid))
        return seconds

    def case(self, name: str, most_rounds: int | None = None) -> Case:
        return Case(
            f"subnet: {name}", self.on_uhca, "ibsim", self.on_ibsim, True, TARGET, "s", most_rounds
        )


def against_ibsim(build: Path) -> list[Case]:
    return [
        Subnet(build, SMALL).case("OpenSM on 648 hosts"),
        Subnet(build, LARGE).case("OpenSM on 11,664 hosts", LARGE_ROUNDS),
    ]
