"""Linux 6.1 and 6.12 load on the cards that the model can play, with no warning.

A boot is slow, so each day gets two of the profiles. UHCA_TEST_PROFILES=all takes every one.
"""

import datetime
import unittest
from concurrent.futures import ThreadPoolExecutor

from guest import LINUX_6_12, Guest
from harness import find
from profiles import EXHAUSTIVE, PROFILES, pci_device

KERNELS = (None, LINUX_6_12)


class Profiles(unittest.TestCase):
    def check(self, profile: str, kernel: str | None) -> None:
        with Guest() as guest:
            guest.boot("linux", "--sm", "static", "--quirks", profile, kernel=kernel)
            device = guest.run("ibv_devinfo")
            self.assertIn("PORT_ACTIVE", device)
            self.assertEqual(int(find(r"vendor_part_id:\s+(\d+)", device)), pci_device(profile))
            self.assertIn("5 iters in", guest.run("pair ibv_rc_pingpong -c -n 5 -g 0"))
            guest.run("rmmod mlx5_ib mlx5_core")
            self.assertEqual(guest.kernel_warnings(), [])
            self.assertEqual([command for command in guest.trace() if " failed: " in command], [])

    def test_linux_loads(self) -> None:
        day = datetime.datetime.now(datetime.UTC).toordinal()
        half = len(PROFILES) // 2
        chosen = PROFILES if EXHAUSTIVE else PROFILES[day % half :: half]
        with ThreadPoolExecutor(2) as guests:
            boots = {
                (profile, kernel): guests.submit(self.check, profile, kernel)
                for profile in chosen
                for kernel in KERNELS
            }
            for (profile, kernel), boot in boots.items():
                with self.subTest(profile=profile, kernel=kernel):
                    boot.result()


if __name__ == "__main__":
    unittest.main()
