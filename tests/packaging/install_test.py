"""With the checkout gone, an ordinary user runs perftest and OpenSM: from the package, from a
prefix, and confined."""

import ctypes
import functools
import os
import re
import subprocess
import unittest
from pathlib import Path

from harness import BUILD, ORDINARY, PATIENCE, SOURCE, Case, install, public_directory

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REC, MS_PRIVATE = 0x1, 0x4000, 0x40000
MNT_DETACH = 0x2


def system_call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments}: {os.strerror(ctypes.get_errno())}")


@functools.cache
def enter_mount_namespace():
    uid, gid = os.geteuid(), os.getegid()
    system_call("unshare", CLONE_NEWNS | (CLONE_NEWUSER if uid != 0 else 0))
    if uid != 0:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    system_call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)


def hide(directory, add_cleanup):
    """Makes it look empty to this process and its children, and to nobody else."""
    enter_mount_namespace()
    system_call("mount", b"none", bytes(directory), b"tmpfs", MS_RDONLY, None)
    add_cleanup(system_call, "umount2", bytes(directory), MNT_DETACH)


class Installed(Case):
    user = ORDINARY

    def setUp(self):
        super().setUp()
        for name in ("puppet", "confine"):
            self.program(name)
        for place in sorted({BUILD, SOURCE}, reverse=True):  # one may be inside the other
            hide(place, self.addCleanup)
        self.assertFalse((BUILD / "uhca").exists() or (SOURCE / "meson.build").exists())

    def check_opensm_and_perftest(self):
        self.up(sm="opensm")
        self.assertIn("SMINFO_MASTER", self.uhca("run", "--node", "host1", "--", "sminfo"))
        printed = self.both_ends("ib_send_bw -n 20 -s 8192", "host0", "host1")
        self.assertRegex(printed, r"\n 8192 +20 ")

    def check_loads_libraries_from(self, tree):
        maps = Path(f"/proc/{self.puppet('host0').process.pid}/maps").read_text()
        self.assertRegex(maps, f"{tree}/.*/libuhca-rdmav")
        for binary in (self.command, *tree.glob("**/*.so")):
            self.assertNotRegex(self.succeed("readelf", "-d", binary), "RPATH|RUNPATH")


class PackageTest(Installed):
    @classmethod
    def setUpClass(cls):
        cls.root = cls.enterClassContext(public_directory())
        make = [SOURCE / "packaging/make-deb", BUILD, cls.root]
        cls.package = subprocess.check_output(make, text=True, timeout=PATIENCE).strip()
        subprocess.run(["dpkg-deb", "-x", cls.package, cls.root], check=True, timeout=PATIENCE)
        cls.command = cls.root / "usr/bin/uhca"

    def test_runs_opensm_and_perftest(self):
        self.check_opensm_and_perftest()
        self.check_loads_libraries_from(self.root)

    def test_declares_its_version_and_needs(self):
        control = self.succeed("dpkg-deb", "--field", self.package)
        self.assertIn(f"Version: {self.uhca('--version').split()[1]}\n", control)
        self.assertRegex(control, r"Depends: .*libfmt.*libibverbs1")
        self.assertNotIn("librte", control)

    def test_runs_in_a_default_container(self):
        self.launcher = (self.program("confine"), "container")
        self.check_opensm_and_perftest()
        first, second = self.pair("threaded")
        self.assertRegex(
            self.client(first)["mrs"][0]["backing"], "^copied: the process has threads"
        )
        self.check_transfers(first, second)

    def test_runs_where_no_process_may_reach_another(self):
        self.launcher = (self.program("confine"), "no-ptrace")
        self.check_opensm_and_perftest()
        self.check_transfers(*self.pair("threaded"))
        self.check_transfers(*self.connect(self.puppet("host0"), self.puppet("host1", "threaded")))


class PrefixTest(Installed):
    @classmethod
    def setUpClass(cls):
        cls.prefix = cls.enterClassContext(public_directory()) / "any prefix"
        cls.command = install(cls.prefix)

    def complete(self, *words):
        script = """source "$1"; shift
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _uhca; echo "${COMPREPLY[@]}" """
        completion = self.prefix / "share/bash-completion/completions/uhca"
        return self.succeed("bash", "-c", script, "bash", completion, self.command, *words).split()

    def test_runs_opensm_and_perftest_through_a_link(self):
        self.command = self.home / "uhca"
        self.command.symlink_to(self.prefix / "bin/uhca")
        self.check_opensm_and_perftest()
        self.check_loads_libraries_from(self.prefix)

    def test_the_manual_has_every_command_and_option(self):
        page = self.prefix / "share/man/man1/uhca.1"
        status, text, warnings = self.attempt("groff", "-man", "-ww", "-Tascii", "-P-cbou", page)
        self.assertEqual((status, warnings), (0, ""))
        commands = [word for word in self.complete("") if not word.startswith("-")]
        self.assertLessEqual({"run", "status", "vm"}, set(commands))
        for command in commands:
            section = re.search(rf"\n   uhca {command}\b.*?\n\n {{0,3}}\S", text, re.DOTALL)[0]
            for option in set(self.complete(command, "--")) - {"--help"}:
                self.assertRegex(section, rf"\n +(-\w,)?{option}\b")

    def test_completion(self):
        self.up()
        self.assertEqual(self.complete("st"), ["status"])
        self.assertEqual(self.complete("status", "--j"), ["--json"])
        self.assertEqual(self.complete("run", "--sm", ""), ["opensm", "static", "none"])
        self.assertEqual(self.complete("run", "--node", "h"), ["host0", "host1"])
        self.assertEqual(self.complete("run", "--topology", ""), [])  # left to the shell's files
        self.assertEqual(self.complete("link", "d"), ["down"])
        for words in (("link", "down"), ("node", "off"), ("impact",), ("status",)):
            self.assertEqual(self.complete(*words, "sw"), ["switch0"])
        self.assertIn("ibv_devinfo", self.complete("run", "--", "ibv_dev"))


if __name__ == "__main__":
    unittest.main()
