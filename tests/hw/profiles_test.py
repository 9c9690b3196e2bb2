"""The selftest and perftest on each card that the model can play."""

import unittest

from harness import Sandbox, find
from profiles import EXHAUSTIVE, PROFILES, has, pci_device, perftest_options

PROGRAMS = ("send_lat", "send_bw -c UD", "write_bw", "read_bw", "atomic_lat")


class Profiles(unittest.TestCase):
    def test_selftest(self):
        for profile in PROFILES:
            with self.subTest(profile), Sandbox() as box:
                self.assertRegex(box.uhca("selftest", "--quirks", profile), "ok +a bad key")
                report = (box.home / "uhca-selftest.txt").read_text()
                self.assertNotIn(" failed: ", report)
                self.assertEqual("QUERY_HCA_VPORT" in report, not has(profile, "no_ib_virt"))

    def test_perftest(self):
        for turn, profile in enumerate(PROFILES):
            with self.subTest(profile), Sandbox() as box:
                box.up("--quirks", profile)
                device = find(r"vendor_part_id:\s+(\d+)", box.on("host0", "ibv_devinfo"))
                self.assertEqual(int(device), pci_device(profile))
                for program in PROGRAMS if EXHAUSTIVE else [PROGRAMS[turn % len(PROGRAMS)]]:
                    command = f"ib_{program} -n 200{perftest_options(profile)}"
                    self.assertIn("#bytes", box.both_ends(command, "host1", "host0"))


if __name__ == "__main__":
    unittest.main()
