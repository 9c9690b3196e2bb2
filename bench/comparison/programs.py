"""Running perftest, ucx_perftest and our own probes, and reading one figure from each."""

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Environment = dict[str, str]

DEADLINE = 120
NOBODY = 65534
CPUS = sorted(os.sched_getaffinity(0))[:2]


def acting_as(user: int | None) -> dict[str, Any]:
    """The options with which subprocess runs a program as `user`, or as ourselves for None."""
    return {} if user is None else {"user": user, "group": user, "extra_groups": [], "cwd": "/"}


def output_of(
    command: Sequence[str],
    environment: Environment,
    deadline: int = DEADLINE,
    user: int | None = None,
) -> str:
    done = subprocess.run(
        command,
        env=environment,
        capture_output=True,
        text=True,
        timeout=deadline,
        check=False,
        **acting_as(user),
    )
    if done.returncode != 0:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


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
    command: Sequence[str],
    client: Environment,
    server: Environment,
    wrapper: Sequence[str] = (),
    user: int | None = None,
) -> list[float]:
    """Runs a server and its client on a CPU each, and returns the client's last row of numbers."""
    port = free_port()
    command = [*command, "-p", str(port)]
    with subprocess.Popen(
        ["taskset", "-c", str(CPUS[-1]), *command],
        env=server,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **acting_as(user),
    ) as serving:
        try:
            await_listener(port)
            pinned = ["taskset", "-c", str(CPUS[0]), *wrapper, *command, "127.0.0.1"]
            text = output_of(pinned, client, user=user)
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

    def __init__(
        self,
        build: Path,
        directory: str,
        options: Sequence[str],
        hosts: Sequence[str],
        user: int | None,
    ) -> None:
        self.build = build
        self.outside = {**os.environ, "UHCA_FABRIC": directory}
        self.hosts = hosts
        self.user = user
        self.options = options
        self.preparations: list[Sequence[str]] = []  # These uhca commands follow `uhca up`.
        self.started = False

    def uhca(self, *arguments: str) -> str:
        return output_of([str(self.build / "uhca"), *arguments], self.outside, user=self.user)

    def start(self) -> None:
        if self.started:
            return
        self.uhca("up", *self.options)
        self.started = True
        for command in self.preparations:
            self.uhca(*command)

    def environment(self, end: int) -> Environment:
        self.start()
        text = self.uhca("run", "--node", self.hosts[end], "--", "env", "-0")
        variables = dict(item.split("=", 1) for item in text.split("\0") if item)
        variables.pop("UHCA_STRICT_RUNS", None)  # That run has ended.
        return variables

    def perftest(self, program: str, size: int, *options: str, count: str = "") -> float:
        latency = program.endswith("_lat")
        command = [program, "-F", "-s", str(size), "-n", count or iterations(size, latency)]
        command += [*options] if latency else ["-N", *options]
        row = run_pair(command, self.environment(0), self.environment(1), user=self.user)
        return row[4] if latency else row[4] * 1e6

    def system_calls(self, program: str, size: int, count: int) -> int:
        """How many the client makes in a whole run."""
        with tempfile.NamedTemporaryFile("r") as trace:
            command = [program, "-F", "-s", str(size), "-n", str(count)]
            command += [] if program.endswith("_lat") else ["-N"]
            wrapper = ["strace", "-f", "-o", trace.name]
            run_pair(command, self.environment(0), self.environment(1), wrapper)
            return len(trace.readlines())

    def ucx(self, test: str, size: int, transports: str = "sm", count: str = "") -> float:
        latency = test.endswith("_lat")
        command = ["ucx_perftest", "-f", "-t", test, "-s", str(size), "-w", "1000"]
        command += ["-n", count or iterations(size, latency)]
        ends = [self.outside if transports == "sm" else self.environment(end) for end in (0, 1)]
        client, server = ({**end, "UCX_TLS": transports} for end in ends)
        row = run_pair(command, client, server, user=self.user)
        return row[1] if latency else row[7]

    def probe(self, *arguments: str, program: str = "probe") -> float:
        command = [str(self.build / "bench" / program), *arguments]
        return float(output_of(command, self.environment(0), user=self.user))


@contextlib.contextmanager
def standing_fabric(
    build: Path,
    *options: str,
    hosts: Sequence[str] = ("host0", "host1"),
    user: int | None = None,
    lazy: bool = False,
) -> Iterator[Fabric]:
    """A lazy fabric starts only when a program first needs it."""
    # Another user may be unable to enter our TMPDIR.
    with tempfile.TemporaryDirectory(dir=None if user is None else "/tmp") as parent:
        fabric = Fabric(build, f"{parent}/fabric", options, hosts, user)
        if user is not None:
            os.chown(parent, user, user)
            fabric.outside.update(HOME=parent, TMPDIR=parent)
        try:
            if not lazy:
                fabric.start()
            yield fabric
        finally:
            if fabric.started:
                fabric.uhca("down")


@contextlib.contextmanager
def ordinary_fabric(build: Path, *options: str) -> Iterator[Fabric]:
    """A lazy fabric whose daemon and programs have no privilege. Root runs them as nobody."""
    if os.geteuid() != 0:
        with standing_fabric(build, *options, lazy=True) as fabric:
            yield fabric
        return
    # The build may be in a directory that only root can read, so that user runs a copy.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        copy = Path(directory)
        for file in [build / "uhca", *build.glob("provider/*.so"), *build.glob("shim/*.so")]:
            target = copy / file.relative_to(build)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        for path in [copy, *copy.rglob("*")]:
            path.chmod(0o755)
        with standing_fabric(copy, *options, user=NOBODY, lazy=True) as fabric:
            yield fabric
