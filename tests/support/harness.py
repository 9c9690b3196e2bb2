"""Runs uhca in a directory of the test's own, where no other fabric can be met."""

import json
import os
import select
import shutil
import subprocess
import tempfile
import time
import unittest
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ["UHCA_BUILD"]).resolve()
SOURCE = Path(__file__).resolve().parents[2]
PATIENCE = 90  # seconds


@dataclass(frozen=True)
class User:
    uid: int
    groups: tuple = ()


# Root has no business in these tests, so it acts as nobody.
ORDINARY = User(65534) if os.geteuid() == 0 else None


def public_directory(add_cleanup):
    path = Path(tempfile.mkdtemp(prefix="uhca-test-", dir="/tmp"))
    add_cleanup(shutil.rmtree, path)
    path.chmod(0o1777)
    return path


def install(prefix):
    """Installs the build, and moves its prefix to `prefix`."""
    with tempfile.TemporaryDirectory(dir=prefix.parent) as stage:
        command = ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", stage]
        subprocess.run(command, check=True, timeout=PATIENCE, umask=0o022)
        next(Path(stage).glob("**/bin/uhca")).parents[1].rename(prefix)
    return prefix / "bin/uhca"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Puppet:
    """A running puppet.cpp."""

    def __init__(self, process):
        self.process = process
        self.card = self.answer()
        assert self.card[:1].isdigit(), self.card
        self.lid, self.qp, self.address, self.key = map(int, self.card.split())

    def answer(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the puppet is silent"
        return self.process.stdout.readline().strip()

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.answer()

    def do(self, line):
        answer = self.ask(line)
        assert answer == "ok", f"{line}: {answer}"

    def complete(self, line):
        self.do(line)
        return self.ask("poll")


class Case(unittest.TestCase):
    maxDiff = None
    command = BUILD / "uhca"
    user = None
    launcher = ()

    def setUp(self):
        self.home = public_directory(self.addCleanup)
        self.fabric = self.home / "fabric"
        self.environment = {
            "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "UHCA_FABRIC": str(self.fabric),
        }

    def program(self, name):
        """One of ours, copied to where any user can run it."""
        if not (self.home / name).exists():
            Path(shutil.copy(next(BUILD.glob(f"tests/*/{name}")), self.home)).chmod(0o755)
        return self.home / name

    def start(self, *words, user=None, **options):
        if user := user or self.user:
            options.update(user=user.uid, group=user.uid, extra_groups=user.groups)
        process = subprocess.Popen(
            [*self.launcher, *words],
            env=self.environment,
            cwd=self.home,
            encoding="utf-8",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **options,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def attempt(self, *words, user=None):
        """Returns the exit status, the output and the errors."""
        process = self.start(*words, user=user, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=PATIENCE)
        return process.returncode, output, errors

    def succeed(self, *words, user=None):
        status, output, errors = self.attempt(*words, user=user)
        self.assertEqual(status, 0, f"{words}\n{output}{errors}")
        return output

    def uhca(self, *words, user=None):
        return self.succeed(self.command, *words, user=user)

    def refusal(self, *words, user=None):
        status, output, errors = self.attempt(self.command, *words, user=user)
        self.assertEqual((status, output), (125, ""), errors)
        return errors

    def up(self, *options, sm="static"):
        self.uhca("up", "--sm", sm, *options)
        self.addCleanup(self.attempt, self.command, "down")

    def status(self):
        return json.loads(self.uhca("status", "--json"))

    def client(self, puppet):
        return next(each for each in self.status()["clients"] if each["pid"] == puppet.process.pid)

    def puppet(self, node, *arguments, program="puppet", user=None):
        words = ["run", "--node", node, "--", self.program(program), *arguments]
        return Puppet(self.start(self.command, *words, user=user))

    def connect(self, first, second):
        first.do(f"connect {second.card}")
        second.do(f"connect {first.card}")
        return first, second

    def pair(self, *arguments, **options):
        return self.connect(*(self.puppet(n, *arguments, **options) for n in ("host0", "host1")))

    def check_transfers(self, first, second):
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
