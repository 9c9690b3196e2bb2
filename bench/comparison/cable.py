"""perftest across a memif cable between two daemons, beside UCX over TCP on loopback."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .cases import KIB64, Case
from .programs import (
    DEADLINE,
    SYSTEM,
    Environment,
    perftest_command,
    perftest_figure,
    run_both,
    run_pair,
    standing_fabric,
)

COUNT = 2000  # messages in each run


@contextlib.contextmanager
def joined_hosts(build: Path) -> Iterator[tuple[Environment, Environment]]:
    """The daemons poll even when idle, so they last for one measure and disturb no other."""
    with contextlib.ExitStack() as stack:
        socket = stack.enter_context(tempfile.TemporaryDirectory()) + "/memif"
        near, far = (
            stack.enter_context(
                standing_fabric(
                    build,
                    *("--sm", "static", "--local", nodes),
                    *("--dpdk", f"net_memif0,role={role},socket={socket},socket-abstract=no"),
                )
            )
            for nodes, role in [("host0,switch0", "server"), ("host1", "client")]
        )
        deadline = time.monotonic() + DEADLINE
        while "PORT_ACTIVE" not in far.uhca("run", "--", "ibv_devinfo"):
            if time.monotonic() > deadline:
                raise RuntimeError("the cable's link did not come up")
        yield near.environment(0), far.environment(1)


def over_memif(build: Path, program: str, size: int, count: int) -> float:
    with joined_hosts(build) as (client, server):
        printed = run_both(perftest_command(program, size, count=str(count)), client, server)
    figure = perftest_figure(program, printed.client)
    return figure if program.endswith("_lat") else figure * size / 1e6


def over_tcp(test: str, size: int, count: int) -> float:
    tcp = SYSTEM | {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    command = ["ucx_perftest", "-f", "-w", "10", "-n", str(count), "-t", test, "-s", str(size)]
    row = run_pair(command, tcp, tcp)
    return row[1] if test.endswith("_lat") else row[7] * size / 1e6


def against_tcp(build: Path, count: int = COUNT) -> list[Case]:
    return [
        Case(
            f"cable: {name}",
            partial(over_memif, build, program, size, count),
            "UCX over TCP",
            partial(over_tcp, test, size, count),
            "_lat" in test,
            target,
            unit,
        )
        for name, program, test, size, target, unit in [
            ("latency, 8 B", "ib_send_lat", "tag_lat", 8, 8.0, ""),
            ("bandwidth, 64 KiB", "ib_send_bw", "tag_bw", KIB64, 0.7, "MB/s"),
        ]
    ]
