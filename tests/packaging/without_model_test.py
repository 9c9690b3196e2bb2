"""Builds a copy of the tree that has no model/, and drives a card in a guest with the result."""

import os
import shutil
import unittest

from harness import BUILD, SOURCE, STATIC, Case, Sandbox, finish

COPY = BUILD / "without-model"  # It is always in one place, so that ccache knows its files again.
UHCA = COPY / "build/uhca"
PARTS = "base cli daemon device docs hw ib ipc mad packaging provider shim software verbs"


def setUpModule():
    shutil.rmtree(COPY, ignore_errors=True)
    unittest.addModuleCleanup(shutil.rmtree, COPY)
    for folder in PARTS.split():
        shutil.copytree(SOURCE / folder, COPY / folder)
    for file in ("meson.build", "meson_options.txt", "README.md"):
        shutil.copy(SOURCE / file, COPY)
    options = ("-Dmodel=disabled", "-Doptimization=0", "-Dwerror=true")
    with Sandbox() as builder:
        builder.use_own_home()
        builder.succeed("meson", "setup", UHCA.parent, COPY, *options)
        jobs = len(os.sched_getaffinity(0))
        finish(builder.start("ninja", "-C", UHCA.parent, "-j", jobs), patience=1200)


class WithoutModel(Case):
    def test_a_software_fabric_is_refused_with_the_cause_and_the_cure(self):
        for command in ("run -- true", "up", "up --topology fat-tree:4,2", "selftest"):
            with self.subTest(command):
                output = finish(self.start(UHCA, *command.split()), 125)
                self.assertRegex(output, "built without the model.*--vfio.*-Dmodel=enabled")

    def test_the_provider_refuses_another_build_s_software_card(self):
        output = self.uhca("run", *STATIC, "--", UHCA, "run", "--", "ibv_rc_pingpong", status=1)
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
        guest = (UHCA, "vm", "--driver", "vfio", "--", "bash", "-c", script)
        card = (self.command, "run", "--node", "host1", *STATIC, "--")
        output = finish(self.start(*card, *guest), patience=600)
        build = UHCA.parent
        self.assertIn(f"daemon {UHCA}\n", output)
        self.assertIn(f"libraries {build}/shim/libuhca-shim.so {build}/provider/libuhca\n", output)
        for test in ("Send", "RDMA_Write", "RDMA_Read", "Atomic FETCH_AND_ADD"):
            self.assertRegex(output, rf"(?s){test} BW Test.*?#bytes[^\n]*\n +(65536|8) +20 ")


if __name__ == "__main__":
    unittest.main()
