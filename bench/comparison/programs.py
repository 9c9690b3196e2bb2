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
from typing import Any, NamedTuple

Environment = dict[str, str]

DEADLINE = 120
NOBODY = 65534
TO_A_GROUP = r"remote address: LID 0x[c-f]\w{3} QPN 0xffffff"
CPUS = sorted(os.sched_getaffinity(0))[:2]
ROOT = Path(__file__).resolve().parents[2]
# OpenSM and the diagnostics are not on an ordinary user's PATH.
SYSTEM = os.environ | {"PATH": os.environ.get("PATH", os.defpath) + ":/usr/sbin"}
# A program that fails, is too slow, or prints something unexpected causes one of these.
FAILURES = (RuntimeError, OSError, subprocess.SubprocessError, ValueError, LookupError)


class Printed(NamedTuple):
    client: str
    server: str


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


def await_listener(port: int, server: subprocess.Popen[bytes]) -> None:
    listening = re.compile(f":{port:04X} [0:]+ 0A")
    tables = [path for path in Path("/proc/net").glob("tcp*") if path.is_file()]
    deadline = time.monotonic() + DEADLINE
    while not any(listening.search(table.read_text()) for table in tables):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"no server came to listen on port {port}")
        time.sleep(0.01)


def run_both(
    command: Sequence[str],
    client: Environment,
    server: Environment,
    wrapper: Sequence[str] = (),
    user: int | None = None,
) -> Printed:
    """Runs a server and its client on a CPU each."""
    port = free_port()
    command = [*command, "-p", str(port)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            ["taskset", "-c", str(CPUS[-1]), *command],
            env=server,
            stdout=log,
            stderr=log,
            **acting_as(user),
        ) as serving,
    ):
        try:
            await_listener(port, serving)
            pinned = ["taskset", "-c", str(CPUS[0]), *wrapper, *command, "127.0.0.1"]
            text = output_of(pinned, client, user=user)
            serving.wait(DEADLINE)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            log.seek(0)
            raise RuntimeError(f"{error}\nThe server printed:\n{log.read()}") from error
        finally:
            serving.kill()
        log.seek(0)
        return Printed(text, log.read())


def last_row(text: str) -> list[float]:
    """The last line of a program's output that has only numbers."""
    rows = [line.split() for line in text.splitlines() if re.fullmatch(r"[\s\d.]*\d[\s\d.]*", line)]
    if not rows:
        raise RuntimeError(f"there is no row of figures in:\n{text}")
    return [float(number) for number in rows[-1]]


def run_pair(
    command: Sequence[str], client: Environment, server: Environment, user: int | None = None
) -> list[float]:
    """Returns the client's figures."""
    return last_row(run_both(command, client, server, user=user).client)


def iterations(size: int, latency: bool) -> str:
    """Enough for a few tenths of a second."""
    most = 100_000 if latency else 3_000_000
    return str(max(200, min(most, (1 << (30 if latency else 32)) // size)))


def perftest_command(program: str, size: int, *options: str, count: str = "") -> list[str]:
    latency = program.endswith("_lat")
    command = [program, "-F", "-n", count or iterations(size, latency)]
    command += [] if "atomic" in program else ["-s", str(size)]  # An atomic has only one size.
    return [*command, *([] if latency else ["-N"]), *options]


def perftest_figure(program: str, text: str) -> float:
    """A median in microseconds, or messages a second."""
    return last_row(text)[4] * (1 if program.endswith("_lat") else 1e6)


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
        self.programs = build / "bench"  # Another build's benchmarks may be put in their place.
        self.outside = {**SYSTEM, "UHCA_FABRIC": directory}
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

    def daemon(self) -> int:
        """The daemon's process ID."""
        self.start()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(DEADLINE)
            connection.connect(f"{self.outside['UHCA_FABRIC']}/socket")
            return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)

    def perftest(self, program: str, size: int, *options: str, count: str = "") -> float:
        command = perftest_command(program, size, *options, count=count)
        printed = run_both(command, self.environment(0), self.environment(1), user=self.user)
        return perftest_figure(program, printed.client)

    def received(self, size: int, *options: str) -> float:
        """The messages that ib_send_bw's server receives in one second. Datagrams may be dropped,
        so the client's rate could be too high, and a server that awaits a count might never end."""
        command = ["ib_send_bw", "-F", "-N", "-s", str(size), "-D", "1", *options]
        printed = run_both(command, self.environment(0), self.environment(1), user=self.user)
        if "-g" in options and not re.search(TO_A_GROUP, printed.client):
            raise RuntimeError(f"ib_send_bw did not send to a multicast group:\n{printed.client}")
        return perftest_figure("ib_send_bw", printed.server)

    def system_calls(self, program: str, size: int, count: int) -> int:
        """How many the client makes in a whole run."""
        with tempfile.NamedTemporaryFile("r") as trace:
            command = perftest_command(program, size, count=str(count))
            wrapper = ["strace", "-f", "-o", trace.name]
            run_both(command, self.environment(0), self.environment(1), wrapper)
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
        command = [str(self.programs / program), *arguments]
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
