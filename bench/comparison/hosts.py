"""What --netns gives and costs: TCP over ib0, and the time to start."""

import json
import subprocess
import time
from functools import partial
from statistics import median

from .cases import Case
from .programs import DEADLINE, Fabric, acting_as

STARTS = 5  # in each round


def tcp_gigabits(fabric: Fabric, client: str, address: str) -> float:
    """The server is on host0. Nothing is pinned, since over ib0 the daemon needs a CPU too."""
    fabric.start()
    server = ["run", "--node", "host0", "--", "iperf3", "--server", "--one-off", "--forceflush"]
    with subprocess.Popen(
        [str(fabric.build / "uhca"), *server],
        env=fabric.outside,
        stdout=subprocess.PIPE,
        text=True,
        **acting_as(fabric.user),
    ) as serving:
        try:
            if not any("listening" in line for line in serving.stdout or ()):
                raise RuntimeError("iperf3's server did not start")
            words = ("iperf3", "--json", "--time", "1", "--client", address)
            report = json.loads(fabric.uhca("run", "--node", client, "--", *words))
            serving.wait(DEADLINE)
        finally:
            serving.kill()
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def start_milliseconds(fabric: Fabric, *options: str) -> float:
    """Of a private fabric, as the standing one's user."""

    def once() -> float:
        start = time.monotonic()
        fabric.uhca("run", *options, "--", "true")
        return (time.monotonic() - start) * 1000

    return median(once() for _ in range(STARTS))


def namespaces(fabric: Fabric) -> list[Case]:
    cases = []
    for version, address, loopback in [
        ("IPv4", "198.19.0.1", "127.0.0.1"),
        ("IPv6", "fd75:6863:6100::1", "::1"),
    ]:
        ours = partial(tcp_gigabits, fabric, "host1", address)
        peer = partial(tcp_gigabits, fabric, "host0", loopback)
        name = f"netns: iperf3 over ib0, {version}"
        cases.append(Case(name, ours, "on loopback", peer, False, 0.25, "Gb/s"))
    for hosts, topology in [(2, ()), (648, ("--topology", "fat-tree:36,2"))]:
        for manager in ("opensm", "static"):
            peer = partial(start_milliseconds, fabric, "--sm", manager, *topology)
            ours = partial(peer, "--netns")
            name = f"netns: run true, {hosts} hosts, --sm {manager}"
            cases.append(Case(name, ours, "without", peer, True, 2.0, "ms"))
    return cases
