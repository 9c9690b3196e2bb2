"""Running perftest, ucx_perftest and the probe, and reading one figure from each."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

Environment = dict[str, str]

DEADLINE = 120
CPUS = sorted(os.sched_getaffinity(0))[:2]


def output_of(command: Sequence[str], environment: Environment, deadline: int = DEADLINE) -> str:
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=deadline, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(port: int) -> None:
    listening = re.compile(f":{port:04X} [0:]+ 0A")
    tables = [path for path in Path("/proc/net").glob("tcp*") if path.is_file()]
    deadline = time.monotonic() + DEADLINE
    while not any(listening.search(table.read_text()) for table in tables):
        if time.monotonic() > deadline:
            raise RuntimeError(f"no server came to listen on port {port}")
        time.sleep(0.01)


def run_pair(
    command: Sequence[str], client: Environment, server: Environment, wrapper: Sequence[str] = ()
) -> list[float]:
    """Runs a server and its client on a CPU each, and returns the client's last row of numbers."""
    port = free_port()
    command = [*command, "-p", str(port)]
    with subprocess.Popen(
        ["taskset", "-c", str(CPUS[-1]), *command],
        env=server,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as serving:
        try:
            await_listener(port)
            pinned = ["taskset", "-c", str(CPUS[0]), *wrapper, *command, "127.0.0.1"]
            text = output_of(pinned, client)
            serving.wait(DEADLINE)
        finally:
            serving.kill()
    rows = [line.split() for line in text.splitlines() if re.fullmatch(r"[\s\d.]*\d[\s\d.]*", line)]
    return [float(number) for number in rows[-1]]


def iterations(size: int, latency: bool) -> str:
    """Enough for a few tenths of a second."""
    most = 100_000 if latency else 3_000_000
    return str(max(200, min(most, (1 << (30 if latency else 32)) // size)))


class Fabric:
    """A standing fabric of its own. Latencies are medians in microseconds; rates are per second."""

    def __init__(self, build: Path, directory: str, hosts: Sequence[str]) -> None:
        self.build = build
        self.outside = {**os.environ, "UHCA_FABRIC": directory}
        self.hosts = hosts

    def uhca(self, *arguments: str) -> str:
        return output_of([str(self.build / "uhca"), *arguments], self.outside)

    def environment(self, end: int) -> Environment:
        text = self.uhca("run", "--node", self.hosts[end], "--", "env", "-0")
        return dict(item.split("=", 1) for item in text.split("\0") if item)

    def perftest(self, program: str, size: int, *options: str, count: str = "") -> float:
        latency = program.endswith("_lat")
        command = [program, "-F", "-s", str(size), "-n", count or iterations(size, latency)]
        command += [*options] if latency else ["-N", *options]
        row = run_pair(command, self.environment(0), self.environment(1))
        return row[4] if latency else row[4] * 1e6

    def system_calls(self, program: str, size: int, count: int) -> int:
        """How many the client makes in a whole run."""
        with tempfile.NamedTemporaryFile("r") as trace:
            command = [program, "-F", "-s", str(size), "-n", str(count)]
            command += [] if program.endswith("_lat") else ["-N"]
            wrapper = ["strace", "-f", "-o", trace.name]
            run_pair(command, self.environment(0), self.environment(1), wrapper)
            return len(trace.readlines())

    def ucx(self, test: str, size: int, transports: str = "sm") -> float:
        latency = test.endswith("_lat")
        command = ["ucx_perftest", "-f", "-t", test, "-s", str(size), "-w", "1000"]
        command += ["-n", iterations(size, latency)]
        ends = [self.outside if transports == "sm" else self.environment(end) for end in (0, 1)]
        client, server = ({**end, "UCX_TLS": transports} for end in ends)
        row = run_pair(command, client, server)
        return row[1] if latency else row[7]

    def probe(self, *arguments: str) -> float:
        command = [str(self.build / "bench" / "probe"), *arguments]
        return float(output_of(command, self.environment(0)))


@contextlib.contextmanager
def standing_fabric(
    build: Path, *options: str, hosts: Sequence[str] = ("host0", "host1")
) -> Iterator[Fabric]:
    with tempfile.TemporaryDirectory() as parent:
        fabric = Fabric(build, f"{parent}/fabric", hosts)
        fabric.uhca("up", *options)
        try:
            yield fabric
        finally:
            fabric.uhca("down")
