"""A fabric of the test's own, with a guest on host0 whose shell the test types into."""

import os
import queue
import subprocess
import tempfile
import threading
import time
from pathlib import Path

PATIENCE_SECONDS = 400
CARD = "0000:00:04.0"


class Guest:
    def __init__(self, build, driver, *fabric_options):
        self.uhca = str(build / "uhca")
        self.scratch = tempfile.TemporaryDirectory(prefix="uhca-vm-")
        self.trace_file = Path(self.scratch.name, "trace")
        # The fabric, and with it the guest, ends with this process even if that is killed.
        self.environment = dict(os.environ)
        self.fabric = self.start(
            *("run", "--node", "host1", *fabric_options, "--"),
            *("sh", "-c", 'echo "$UHCA_FABRIC"; exec cat'),
        )
        self.environment["UHCA_FABRIC"] = self.fabric.stdout.readline().strip()
        self.vm = self.start(
            *("vm", "--driver", driver, "--network", "--trace", str(self.trace_file), "--", "bash")
        )
        self.lines = queue.Queue()
        threading.Thread(target=self.collect, daemon=True).start()
        self.type(f"source '{Path(__file__).resolve().with_name('in_guest.sh')}'")

    def close(self):
        self.vm.terminate()
        self.vm.wait(PATIENCE_SECONDS)
        self.fabric.communicate(timeout=PATIENCE_SECONDS)
        self.scratch.cleanup()

    def start(self, *arguments):
        return subprocess.Popen(
            [self.uhca, *arguments],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            bufsize=1,
        )

    def outside(self, *command):
        """Starts a program on host1, on our driver, outside the guest."""
        return self.start(
            "run", "--node", "host1", "--", "timeout", str(PATIENCE_SECONDS), *command
        )

    def collect(self):
        for line in self.vm.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def type(self, line):
        self.vm.stdin.write(line.rstrip("\n") + "\n")

    def run(self, command, status=0, on_line=lambda line: None):
        """Runs a command in the guest's shell, checks its status, and returns its output."""
        self.type(f'{{ {command}\n}} 2>&1; echo "@status $?"')
        output = ""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                line = self.lines.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                self.vm.terminate()
                line = None
            if line is None:
                self.lines.put(None)
                raise AssertionError(f"the guest hung or went down in: {command}\n{output}")
            text, ended, got = line.partition("@status ")
            output += text
            if ended:
                assert int(got) == status, f"status {int(got)} from: {command}\n{output}"
                return output
            on_line(line)

    def trace(self):
        """The commands that the card has run so far, decoded."""
        return self.trace_file.read_text().splitlines()
