"""A fabric for one test, and stock programs on its nodes. $UHCA is the command under test."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pairs import PERFTEST_HEADING, free_port, is_listening

UHCA = os.environ["UHCA"]
SWITCH72 = str(Path(__file__).parents[1] / "topologies/switch72.net")
PATIENCE_SECONDS = 120


def wait_for(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def find(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    assert match, f"{pattern} is not in:\n{text}"
    return match[1]


def field(name: str, text: str) -> str:
    """The value in one of the diagnostics' dotted lines."""
    return find(rf"^\s*{name}:?\.+(.*)$", text)


class Fabric:
    """`uhca up` in a directory of its own. The daemon is started through `wrapper`."""

    def __init__(self, *options: str, wrapper: Sequence[str] = ()) -> None:
        self._cleanup = contextlib.ExitStack()
        self.scratch = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.environment = os.environ | {
            "UHCA_FABRIC": str(self.scratch / "fabric"),
            "OSM_TMP_DIR": str(self.scratch),
            "OSM_CACHE_DIR": str(self.scratch),
            "PATH": os.environ["PATH"] + ":/usr/sbin",
        }
        self._cleanup.callback(self.attempt, UHCA, "down")
        self.check(*wrapper, UHCA, "up", *options)

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def attempt(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            env=self.environment,
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=3 * PATIENCE_SECONDS,
            check=False,
        )

    def check(self, *command: str) -> str:
        result = self.attempt(*command)
        assert result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stdout}"
        return result.stdout

    def link(self, *arguments: str) -> None:
        self.check(UHCA, "link", *arguments)

    def run(self, command: str, node: str = "host0") -> str:
        return self.check(UHCA, "run", "--node", node, "--", *command.split())

    def output(self, command: str, node: str = "host0") -> str:
        """As run(), for a command that may fail."""
        return self.attempt(UHCA, "run", "--node", node, "--", *command.split()).stdout

    def start(self, command: str, node: str) -> subprocess.Popen[str]:
        """The program ends with the fabric, if not before."""
        process = subprocess.Popen(
            [UHCA, "run", "--node", node, "--", *command.split()],
            env=self.environment,
            cwd=self.scratch,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def start_opensm(self, options: str = "", node: str = "host0") -> subprocess.Popen[str]:
        """With no periodic sweep, so that whatever it mends it has learned from a trap."""
        settings = self.scratch / f"{node}.conf"
        settings.write_text("force_log_flush TRUE\nsweep_interval 0\nsminfo_polling_timeout 500\n")
        return self.start(f"opensm -F {settings} -f {self.scratch}/{node}.log {options}", node)

    def await_log(self, text: str, node: str = "host0") -> str:
        log = self.scratch / f"{node}.log"
        wait_for(f"{text} on {node}", lambda: log.exists() and text in log.read_text())
        return log.read_text()

    def lid(self, node: str) -> int:
        return int(find(r"Base lid: (\d+)", self.run("ibstat", node)))

    def await_state(self, state: str, node: str) -> None:
        wait_for(f"{node} to be {state}", lambda: f"State: {state}" in self.run("ibstat", node))

    def pair(self, command: str, server: str, client: str, far: "Fabric | None" = None) -> str:
        """Runs both ends of a perftest or a ping-pong, and returns what the client printed."""
        port = free_port()
        process = (far or self).start(f"{command} -p {port}", server)
        wait_for("the server", lambda: is_listening(port) or process.poll() is not None)
        return self.output(f"{command} -p {port} 127.0.0.1", client)

    def perftest(self, command: str, server: str, client: str, far: "Fabric | None" = None) -> None:
        printed = self.pair(f"{command} -F", server, client, far)
        find(rf"{PERFTEST_HEADING}.*\n(?:.*\n)??\s*(\d+)\s+\d+\s+\d+\.\d+", printed)


@contextlib.contextmanager
def managed(topology: str, options: str = "") -> Iterator[Fabric]:
    """A fabric under the test's own OpenSM."""
    with Fabric("--topology", topology, "--sm", "none") as fabric:
        fabric.start_opensm(options)
        fabric.await_log("SUBNET UP")
        yield fabric
