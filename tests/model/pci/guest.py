"""A fabric of the test's own, with guests whose shells the test types into."""

import contextlib
import queue
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import Process, Sandbox, await_line, until

PATIENCE_SECONDS = 400
CARD = "0000:00:04.0"
LINUX_6_12 = "linux-image-6.12-amd64"


class Guest(Sandbox):
    def boot(
        self, driver: str, *fabric_options: str, kernel: str | None = None, node: str = "host0"
    ) -> None:
        """Starts a fabric and the guest. The first command waits until the guest is up."""
        self.use_own_home()
        # The fabric, and with it the guest, ends with this process even if that is killed.
        holder = ("sh", "-c", 'echo "$UHCA_FABRIC"; exec cat')
        fabric = self.start(self.command, "run", "--node", "host1", *fabric_options, "--", *holder)
        self.cleanup.callback(fabric.communicate, timeout=PATIENCE_SECONDS)
        self.environment["UHCA_FABRIC"] = await_line(fabric, "^/")
        self.start_vm(driver, kernel, node)

    def neighbour(self, driver: str, *, kernel: str | None = None, node: str = "host1") -> "Guest":
        """Starts another guest on this guest's fabric. It ends before this one does."""
        other = self.cleanup.enter_context(Guest())
        own = other.environment
        other.environment = dict(self.environment)
        # A sandbox's last act is to stop the fabric that its environment names.
        other.cleanup.callback(setattr, other, "environment", own)
        other.start_vm(driver, kernel, node)
        return other

    def start_vm(self, driver: str, kernel: str | None, node: str) -> None:
        options = ["--driver", driver, "--node", node, "--network"]
        if driver != "rxe":
            options += ["--trace", str(self.home / "trace")]
        if kernel:
            options += ["--kernel", kernel]
        self.vm = self.start(self.command, "vm", *options, "--", "bash", errors="replace")
        self.cleanup.callback(self.vm.wait, PATIENCE_SECONDS)
        self.cleanup.callback(self.vm.terminate)
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self.collect, daemon=True).start()
        self.type(f"source '{Path(__file__).resolve().with_name('in_guest.sh')}'")

    def outside(self, command: object) -> Process:
        """Starts a program on host1, on our driver, outside the guest."""
        return self.start_on("host1", f"timeout {PATIENCE_SECONDS} {command}")

    def collect(self) -> None:
        for line in self.vm.stdout or ():
            self.lines.put(line)
        self.lines.put(None)

    def type(self, line: str) -> None:
        assert self.vm.stdin
        try:
            print(line.rstrip("\n"), file=self.vm.stdin, flush=True)
        except (BrokenPipeError, ValueError):
            # The guest has gone, and `run` reports that together with its last output.
            with contextlib.suppress(BrokenPipeError):
                self.vm.stdin.close()

    def run(
        self, command: str, status: int = 0, on_line: Callable[[str], object] | None = None
    ) -> str:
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
            if on_line:
                on_line(line)

    def trace(self) -> list[str]:
        """The commands that the card has run so far, decoded."""
        return (self.home / "trace").read_text().splitlines()

    def live_objects(self) -> Counter[str]:
        """How many objects of each kind the card holds."""
        count: Counter[str] = Counter()
        for line in self.trace():
            if match := re.match(r"(CREATE|ALLOC|DESTROY|DEALLOC)_(\w+)(?!.* failed: )", line):
                count[match[2]] += 1 if match[1] in ("CREATE", "ALLOC") else -1
        return +count

    def kernel_warnings(self) -> list[str]:
        """What the kernel has logged as a warning or worse, since it first spoke of mlx5_core."""
        log = self.run("cat /tmp/kernel-log 2>/dev/null; dmesg -x").splitlines()
        first = next(i for i, line in enumerate(log) if "mlx5_core" in line)
        mild = ("kern  :info", "kern  :debug", "kern  :notice")
        # A busy host makes the guest's timer late.
        return [line for line in log[first:] if not line.startswith(mild) and "hrtimer" not in line]


def commands_of(guest: Guest, program: str) -> list[str]:
    """A driver may clear up after the program has gone. Linux keeps a cache of keys."""
    start, objects = len(guest.trace()), guest.live_objects()
    guest.run(program)
    until("the objects are gone", lambda: (guest.live_objects() - objects).keys() <= {"MKEY"})
    return guest.trace()[start:]
