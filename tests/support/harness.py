"""Runs uhca in a directory of the test's own, where no other fabric can be met.

$UHCA_BUILD names the build under test. $UHCA_TEST_PATH comes before the system's programs.
"""

import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("UHCA_BUILD", SOURCE / "build")).resolve()
PATH = f"{os.environ.get('UHCA_TEST_PATH', '/usr/bin')}:/usr/bin:/bin:/usr/sbin:/sbin"
INHERITED = re.compile(r"UHCA_TEST_\w+|\w+SAN_OPTIONS|MALLOC_PERTURB_|LD_LIBRARY_PATH")
PATIENCE = 120  # seconds
STATIC = ("--sm", "static")
# These words run a command in an empty network namespace, from which no packet can leave.
ISOLATED = (
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
)
MPIRUN = (
    "env UCX_TLS=rc_verbs,ud_verbs,self mpirun --allow-run-as-root --oversubscribe "
    "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self"
).split()

Process = subprocess.Popen[str]


class User(NamedTuple):
    uid: int
    groups: tuple[int, ...] = ()


# Where a test wants no privilege, root acts as nobody.
ORDINARY = User(65534) if os.geteuid() == 0 else None


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def find(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    assert match, f"{pattern} is not in:\n{text}"
    return match[1]


def built(name: str) -> Path:
    """Finds one of the tests' own programs."""
    targets = json.loads((BUILD / "meson-info/intro-targets.json").read_text())
    (target,) = (each for each in targets if each["name"] == name)
    return Path(target["filename"][0])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return bool(re.search(rf":{port:04X} \w+:0000 0A ", tables))


@contextlib.contextmanager
def public_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="uhca-test-", dir="/tmp") as name:
        Path(name).chmod(0o1777)
        yield Path(name)


def install(prefix: Path) -> Path:
    """Installs the build, moves its prefix to `prefix`, and returns the command."""
    with tempfile.TemporaryDirectory(dir=prefix.parent) as stage:
        command = ["meson", "install", "--no-rebuild", "--quiet", "--destdir", stage]
        subprocess.run(command, cwd=BUILD, check=True, timeout=PATIENCE, umask=0o022)
        next(Path(stage).glob("**/bin/uhca")).parents[1].rename(prefix)
    return prefix / "bin/uhca"


def kill_daemon(pid: int) -> None:
    """Returns once the daemon has gone, and whatever it had started."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    watched = [os.pidfd_open(each) for each in (pid, *map(int, children))]
    os.kill(pid, signal.SIGKILL)
    for pidfd in watched:
        assert select.select([pidfd], [], [], PATIENCE)[0], "the process lives on"
        os.close(pidfd)


def finish(process: Process, status: int | None = 0, patience: int = PATIENCE) -> str:
    """Returns the rest of what the process prints. It must exit with `status`, unless None."""
    try:
        output = process.communicate(timeout=patience)[0]
    except subprocess.TimeoutExpired as expired:
        printed = (expired.output or b"").decode(errors="replace")
        raise AssertionError(f"{process.args!r} did not end:\n{printed}") from None
    assert status in (None, process.returncode), f"{process!r} from {process.args!r}\n{output}"
    return output


def await_line(process: Process, pattern: str = "", patience: int = PATIENCE) -> str:
    """Returns the next line that matches. A process that is too slow to print it is killed."""
    assert process.stdout
    timer = threading.Timer(patience, process.kill)
    timer.start()
    try:
        seen = ""
        for line in process.stdout:
            if re.search(pattern, line):
                return line.rstrip("\n")
            seen += line
    finally:
        timer.cancel()
    raise AssertionError(f"{process.args!r} did not print {pattern!r}:\n{seen}")


class Puppet:
    """A running puppet.cpp."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.card = await_line(process)
        assert self.card[:1].isdigit(), self.card
        self.lid, self.qp, self.address, self.key = map(int, self.card.split())

    def ask(self, line: str) -> str:
        print(line, file=self.process.stdin, flush=True)
        return await_line(self.process)

    def do(self, line: str) -> None:
        answer = self.ask(line)
        assert answer == "ok", f"{line}: {answer}"

    def complete(self, line: str) -> str:
        self.do(line)
        return self.ask("poll")


class Sandbox:
    """A directory with room for one fabric. Its exit ends the fabric, and all that it started."""

    command = BUILD / "uhca"
    user: User | None = None
    launcher: Sequence[object] = ()  # These words come before each command line.

    def __enter__(self) -> Self:
        self.cleanup = contextlib.ExitStack()
        self.home = self.cleanup.enter_context(public_directory())
        self.directory = self.home / "fabric"
        self.environment = {k: v for k, v in os.environ.items() if INHERITED.fullmatch(k)}
        self.environment |= {"PATH": PATH, "UHCA_FABRIC": str(self.directory)}
        for name in ("HOME", "TMPDIR", "OSM_TMP_DIR", "OSM_CACHE_DIR"):
            self.environment[name] = str(self.home)
        self.cleanup.callback(lambda: self.attempt(self.command, "down"))
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def use_own_home(self) -> None:
        """Goes on in the caller's environment, where ccache and a guest find their caches."""
        self.environment = os.environ | {"PATH": PATH, "UHCA_FABRIC": str(self.directory)}

    def copy(self, source: Path, target: str) -> Path:
        """Copies a program out of the build, which other users may be unable to read."""
        path = self.home / target
        if not path.exists():
            subprocess.run(["install", "-D", source, path], check=True, timeout=PATIENCE)
        return path

    def program(self, name: str) -> Path:
        return self.home / name if (self.home / name).exists() else self.copy(built(name), name)

    def become_ordinary(self) -> None:
        """Goes on with no privilege, and with uhca at a path that LD_PRELOAD cannot spell."""
        for library in (*BUILD.glob("provider/*.so"), *BUILD.glob("shim/*.so")):
            self.copy(library, f"a copy/{library.relative_to(BUILD)}")
        self.command, self.user = self.copy(self.command, "a copy/uhca"), ORDINARY

    def start(self, *words: object, user: User | None = None, **options: Any) -> Process:
        """Unless the options say otherwise, the errors are part of the output."""
        if user := user or self.user:
            options.update(user=user.uid, group=user.uid, extra_groups=user.groups)
        options.setdefault("stderr", subprocess.STDOUT)
        process = subprocess.Popen(
            [str(word) for word in (*self.launcher, *words)],
            env=self.environment,
            cwd=self.home,
            encoding="utf-8",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **options,
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def attempt(self, *words: object, user: User | None = None) -> tuple[int, str, str]:
        """Returns the exit status, the output and the errors."""
        process = self.start(*words, user=user, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=PATIENCE)
        return process.returncode, output, errors

    def succeed(self, *words: object) -> str:
        return finish(self.start(*words))

    def uhca(self, *words: object, user: User | None = None, status: int = 0) -> str:
        return finish(self.start(self.command, *words, user=user), status)

    def refusal(self, *words: object, user: User | None = None) -> str:
        status, output, errors = self.attempt(self.command, *words, user=user)
        assert (status, output) == (125, ""), f"{words} gave {status}:\n{output}{errors}"
        return errors

    def up(self, *options: object, sm: str = "static") -> Self:
        self.uhca("up", "--sm", sm, *options)
        return self

    def status(self) -> Any:
        return json.loads(self.uhca("status", "--json"))

    def start_on(self, node: str, command: str, *options: str) -> Process:
        words = ("run", "--node", node, *options, "--", *command.split())
        return self.start(self.command, *words, errors="replace")

    def on(self, node: str, command: str, status: int | None = 0) -> str:
        return finish(self.start_on(node, command), status)

    def serve(self, node: str, command: str) -> tuple[Process, str]:
        """Starts a perftest's or ping-pong's server, and returns it with its client's command."""
        port = free_port()
        command += f" -p {port}" + (" -F" if command.startswith("ib_") else "")
        server = self.start_on(node, command)
        until("the server listens", lambda: is_listening(port) or server.poll() is not None)
        return server, f"{command} 127.0.0.1"

    def both_ends(
        self, command: str, server: str, client: str, far: "Sandbox | None" = None
    ) -> str:
        """Both must succeed, with the server in `far` if given. Returns the client's output."""
        serving, command = (far or self).serve(server, command)
        printed = self.on(client, command)
        # The ping-pongs report bad data and still exit with success.
        assert "invalid data" not in printed + finish(serving), f"{command} saw invalid data"
        if command.startswith("ib_"):
            find(r"#bytes.*\n(?:.*\n)??\s*(\d+)\s+\d+\s+\d+\.\d+", printed)
        return printed


class Case(Sandbox, unittest.TestCase):
    """Each test has a sandbox, in which it can play with puppets."""

    maxDiff = None

    def setUp(self) -> None:
        self.enterContext(self)

    def puppet(self, node: str, *words: str, program: str = "puppet", **options: Any) -> Puppet:
        command = (self.command, "run", "--node", node, "--", self.program(program), *words)
        return Puppet(self.start(*command, stderr=None, **options))

    def client(self, puppet: Puppet) -> Any:
        return next(each for each in self.status()["clients"] if each["pid"] == puppet.process.pid)

    def connect(self, first: Puppet, second: Puppet) -> tuple[Puppet, Puppet]:
        first.do(f"connect {second.card}")
        second.do(f"connect {first.card}")
        return first, second

    def pair(self, *words: str, **options: Any) -> tuple[Puppet, Puppet]:
        return self.connect(*(self.puppet(node, *words, **options) for node in ("host0", "host1")))

    def check_transfers(self, first: Puppet, second: Puppet) -> None:
        first.do("fill 3")
        self.assertEqual(second.ask("holds 3"), "no")
        self.assertEqual((first.complete("write"), second.ask("holds 3")), ("success", "yes"))
        second.do("fill 5")
        self.assertEqual((first.complete("read"), first.ask("holds 5")), ("success", "yes"))
        second.do("fill 7")
        first.do("receive")
        self.assertEqual((second.complete("send"), first.ask("poll")), ("success", "success"))
        self.assertEqual(first.ask("holds 7"), "yes")
        second.do("fill 9")
        before = int(second.ask("word"))
        self.assertEqual(first.complete("add 1000"), "success")
        self.assertEqual((int(first.ask("word")), int(second.ask("word"))), (before, before + 1000))
