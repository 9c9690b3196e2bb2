"""Clones the last commit by its URL, and builds it as the README says, outside the checkout.

Then the clone loses model/, and what is left drives a card in a guest. That second build uses the
objects of the first, so the product is compiled once.
"""

import functools
import os
import shlex
import shutil
import unittest
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, ISOLATED, PATH, SOURCE, STATIC, Case, Sandbox, finish, public_directory
from installed import Installed
from pages import blocks, steps

BUILD_PATIENCE = 1200  # seconds
# These are added to the README's build, to shorten it. With one unit for each target, the
# compiler reads the headers least often.
OPTIONS = "-Doptimization=0 -Db_lto=false -Dunity_size=1000 -Ddpdk=disabled -Dwerror=true"


class Clone(NamedTuple):
    tree: Path
    printed: str  # The README's first command printed this.
    stage: Path  # The whole product is installed below this.


def add_options_to_meson(sandbox):
    meson = shutil.which("meson", path=PATH)
    wrapper = sandbox.home / "meson"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(meson)} "$@" {OPTIONS}\n')
    wrapper.chmod(0o755)
    return f"PATH={sandbox.home}:{PATH}"


@functools.cache
def clone():
    place = unittest.enterModuleContext(public_directory())
    tree, stage = place / "uhca", place / "stage"
    with Sandbox() as builder:
        builder.use_own_home()
        builder.environment.pop("LD_LIBRARY_PATH", None)  # Meson points it into the checkout.
        builder.succeed("git", "clone", "--quiet", "--depth=1", SOURCE.as_uri(), tree)
        first = steps(blocks((tree / "README.md").read_text(encoding="utf-8"))[0])[0]
        in_the_clone = ("env", "--chdir", tree, add_options_to_meson(builder))
        process = builder.start(*ISOLATED, *in_the_clone, "sh", "-c", first.command)
        printed = finish(process, patience=BUILD_PATIENCE)
        install = ("meson", "install", "-C", tree / "build", "--no-rebuild", "--destdir", stage)
        finish(builder.start(*install, umask=0o022))
    return Clone(tree, printed, stage)


def setUpModule():
    clone()


class InTheClone(unittest.TestCase):
    def test_the_readme_s_first_command_shows_the_device_and_runs_perftest(self):
        self.assertRegex(clone().printed, r"(?s)hca_id:\s+uhca0.*PORT_ACTIVE")
        for program, size in (("ib_write_lat", 8), ("ib_write_bw", 65536)):
            self.assertRegex(clone().printed, rf"\$ {program} .*\n *#bytes.*\n +{size} +\d+ ")


class InstalledFromTheClone(Installed):
    @classmethod
    def setUpClass(cls):
        cls.command = next(clone().stage.glob("**/bin/uhca"))
        cls.hidden = (BUILD, SOURCE, clone().tree)

    def test_runs_opensm_and_perftest(self):
        self.check_opensm_and_perftest()
        self.check_loads_libraries_from(clone().stage)


class WithoutModel(Case):
    @classmethod
    def setUpClass(cls):
        cls.build = clone().tree / "build"
        cls.driver = cls.build / "uhca"
        for folder in ("model", "tests", "bench", "build/model"):
            shutil.rmtree(clone().tree / folder)
        with Sandbox() as builder:
            builder.use_own_home()
            options = ("--reconfigure", "-Dmodel=disabled")
            builder.succeed("meson", "setup", *options, cls.build, clone().tree)
            jobs = len(os.sched_getaffinity(0))
            finish(builder.start("ninja", "-C", cls.build, "-j", jobs), patience=BUILD_PATIENCE)

    def test_a_software_fabric_is_refused_with_the_cause_and_the_cure(self):
        for command in ("run -- true", "up", "up --topology fat-tree:4,2", "selftest"):
            with self.subTest(command):
                output = finish(self.start(self.driver, *command.split()), 125)
                self.assertRegex(output, "built without the model.*--vfio.*-Dmodel=enabled")

    def test_the_provider_refuses_another_build_s_software_card(self):
        output = self.uhca(
            "run", *STATIC, "--", self.driver, "run", "--", "ibv_rc_pingpong", status=1
        )
        self.assertIn("this provider was built without the model", output)

    def test_perftest_runs_over_vfio_in_a_guest(self):
        """The full build only plays the card. All that runs in the guest is the other build."""
        script = f"""set -e
            source '{SOURCE}/tests/model/pci/in_guest.sh'
            echo "daemon $(readlink /proc/$(pgrep -x uhca-daemon)/exe)"
            echo "libraries $LD_PRELOAD $RDMAV_DRIVERS"
            for verb in send write read atomic; do pair ib_${{verb}}_bw -F -n 20 -t 8; done
        """
        self.use_own_home()
        guest = (self.driver, "vm", "--driver", "vfio", "--", "bash", "-c", script)
        card = (self.command, "run", "--node", "host1", *STATIC, "--")
        output = finish(self.start(*card, *guest), patience=600)
        build = self.build
        self.assertIn(f"daemon {self.driver}\n", output)
        self.assertIn(f"libraries {build}/shim/libuhca-shim.so {build}/provider/libuhca\n", output)
        for test in ("Send", "RDMA_Write", "RDMA_Read", "Atomic FETCH_AND_ADD"):
            self.assertRegex(output, rf"(?s){test} BW Test.*?#bytes[^\n]*\n +(65536|8) +20 ")


if __name__ == "__main__":
    unittest.main()
