"""With the checkout gone, an ordinary user runs perftest and OpenSM: from the package, from a
prefix, and confined."""

import re
import subprocess
import unittest

from harness import BUILD, PATIENCE, SOURCE, install, public_directory
from installed import Installed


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

    def test_apt_would_install_it(self):
        plan = self.succeed(
            "apt-get", "--simulate", "--no-install-recommends", "install", self.package
        )
        self.assertRegex(plan, "(?m)^Inst uhca |uhca is already")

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
