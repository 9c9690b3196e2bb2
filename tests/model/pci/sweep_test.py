"""`uhca health` from a guest, whose daemon drives its card over VFIO as it would a real one."""

import json
import unittest

from guest import Guest
from harness import built, find


class FromAGuest(unittest.TestCase):
    def test_a_hot_switch_and_a_dead_fan_among_648_hosts(self):
        with Guest() as guest:
            guest.boot("vfio", "--sm", "static", "--topology", "fat-tree:36,2")
            guest.run("true")
            guest.uhca("node", "set", "spine11", "temperature=95")
            guest.uhca("node", "set", "leaf30", "fan4=failed")
            found = json.loads(
                guest.run(f"'{built('uhca')}' health --json --timeout 10000", status=1)
            )
            self.assertEqual(
                [(p["kind"], found["nodes"][p["node"]]["description"]) for p in found["problems"]],
                [("hot", "spine11"), ("fan", "leaf30")],
            )
            self.assertEqual([node["source"] for node in found["nodes"]], ["registers"] * 702)

            # The guest's own card has an agent too, behind the guest's driver.
            guest.uhca("node", "set", "host0", "temperature=99")
            words = ("health", "--node", "host1", "--source", "baseboard", "--timeout", "10000")
            self.assertEqual(find(r"^host0 .* hot: (\d+) C", guest.uhca(*words, status=1)), "99")


if __name__ == "__main__":
    unittest.main()
