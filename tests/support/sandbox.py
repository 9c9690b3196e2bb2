"""What the tests of the command line share. $UHCA names the command under test."""

import os
import re
import socket
import struct
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

UHCA = Path(os.environ["UHCA"]).resolve()
PATIENCE = 120


def eventually(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting until {what}")
        time.sleep(0.01)


def daemon_of(directory: Path) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(directory / "socket"))
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("3i", credentials)[0])


class Sandboxed(unittest.TestCase):
    """Each test has directories of its own, so it meets no other fabric and can list its litter."""

    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="uhca-test-")))
        self.root.chmod(0o755)
        self.scratch = self.root / "tmp"
        self.scratch.mkdir()
        self.standing = self.scratch / "uhca"
        self.uhca = UHCA
        self.identity: dict[str, Any] = {}
        self.env = {name: value for name, value in os.environ.items() if name[:5] != "UHCA_"}
        self.env |= {"TMPDIR": str(self.scratch), "XDG_RUNTIME_DIR": str(self.scratch)}
        self.env["PATH"] += ":/usr/sbin"
        self.addCleanup(lambda: self.finish(self.start("down")))

    def spawn(self, *words: object, **options: Any) -> subprocess.Popen[str]:
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": self.root}
        process = subprocess.Popen(
            list(map(str, words)), env=self.env, text=True, **(defaults | self.identity | options)
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def start(self, *arguments: object, **options: Any) -> subprocess.Popen[str]:
        return self.spawn(self.uhca, *arguments, **options)

    def on(self, node: str, command: str, *options: str) -> subprocess.Popen[str]:
        return self.start("run", "--node", node, *options, "--", *command.split())

    def finish(self, process: subprocess.Popen[str], status: int = 0) -> str:
        output = process.communicate(timeout=PATIENCE)[0]
        self.assertEqual(process.returncode, status, f"{process.args!r}\n{output}")
        return output

    def run_uhca(self, *arguments: object, status: int = 0) -> str:
        return self.finish(self.start(*arguments), status)

    def await_line(self, process: subprocess.Popen[str], pattern: str) -> str:
        assert process.stdout is not None
        seen = ""
        for line in process.stdout:
            if re.search(pattern, line):
                return str(line)
            seen += line
        raise AssertionError(f"{process.args!r} ended without printing {pattern!r}:\n{seen}")

    def processes(self, name: str = "") -> list[int]:
        """The live processes that descend from this test, known by their environment."""
        mark = f"TMPDIR={self.scratch}\0".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                ours = mark in (entry / "environ").read_bytes()
                if ours and (entry / "comm").read_text().startswith(name):
                    found.append(int(entry.name))
            except OSError:
                continue
        return found

    def assert_nothing_left(self) -> None:
        self.assertEqual(self.processes(), [])
        self.assertEqual(list(self.scratch.iterdir()), [])
