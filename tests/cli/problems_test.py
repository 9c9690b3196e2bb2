"""uhca status leads with the causes of trouble, and can be asked about some nodes only."""

import json
import signal
import unittest

from harness import Case, until


class TopologyCase(Case):
    def up_with(self, text, sm="static"):
        (self.home / "site.net").write_text(text)
        self.up("--topology", "site.net", sm=sm)

    def problems(self):
        return [(each["kind"], each["text"]) for each in self.status()["problems"]]


def two_tiers(*leaves, uplink="4xEDR"):
    """Each argument lists the rates of one leaf's hosts."""
    text = 'Switch 8 "top"\n'
    for leaf, rates in enumerate(leaves):
        text += f'\nSwitch 9 "s{leaf}"\n[9] "top"[{leaf + 1}] {uplink}\n'
        text += "".join(f'[{n}] "h{leaf}{n}"[1] {rate}\n' for n, rate in enumerate(rates, 1))
        text += "".join(f'\nHca 1 "h{leaf}{n}"\n' for n, _ in enumerate(rates, 1))
    return text


class Causes(TopologyCase):
    def test_a_dead_spine_and_a_narrow_link_are_on_the_first_screen(self):
        self.up("--topology", "fat-tree:36,2")
        self.assertEqual(self.problems(), [])
        self.assertTrue(self.uhca("status").startswith("Fabric "))
        self.uhca("node", "off", "spine7")
        self.uhca("link", "up", "host600", "--rate", "1xEDR")
        text = self.uhca("status")
        self.assertEqual(
            text.splitlines()[:3],
            [
                "Problems",
                "  spine7 is off: 36 links down",
                "  host600:1 - leaf33:7 runs at 1xEDR, but is built for 4xEDR",
            ],
        )
        self.assertEqual(text.count("spine7"), 1)
        self.assertRegex(text, r"\nhost600:1 .* 1xEDR ")
        self.assertEqual(self.uhca("status", "--all").count("spine7:"), 72)

        self.uhca("node", "off", *(f"host{n}" for n in range(100, 200)))
        screen = "\n".join(self.uhca("status").splitlines()[:24])
        for words in ("spine7 is off", "host100 is off", "more like it", "runs at 1xEDR"):
            self.assertIn(words, screen)
        self.assertEqual(len(self.problems()), 102)

    def test_each_cause_is_one_problem_and_the_worst_is_first(self):
        self.up("--topology", "fat-tree:6,2")
        self.uhca("node", "set", "host9:1", "symbol_error=5")
        self.uhca("node", "set", "leaf3:1", "port_rcv_errors=2")
        self.uhca("node", "set", "host10:1", "symbol_error=900")
        self.uhca("link", "fault", "host6", "--drop", "1%")
        self.uhca("link", "down", "host7", *(f"spine1:{n}" for n in range(1, 7)))
        self.uhca("node", "off", "host4", "leaf5")
        self.assertEqual(
            self.problems(),
            [
                ("switch_off", "leaf5 is off: 6 links down, 3 hosts cut off"),
                ("switch_cut_off", "spine1 has lost every link: 6 links down"),
                ("host_off", "host4 is off: 1 link down"),
                ("link_down", "host7:1 - leaf2:2 is down: its cable is pulled, host7 cut off"),
                ("fault", "host6:1 - leaf2:1 has a fault: drop 1%, seed 1"),
                ("errors", "host10:1 - leaf3:2 has errors: symbol_error 900 at host10:1"),
                (
                    "errors",
                    "host9:1 - leaf3:1 has errors: "
                    "symbol_error 5 at host9:1; port_rcv_errors 2 at leaf3:1",
                ),
            ],
        )
        report = self.status()
        names = [node["name"] for node in report["nodes"]]
        self.assertEqual(names[report["problems"][0]["node"]], "leaf5")
        ends = [(names[end["node"]], end["port"]) for end in report["problems"][3]["ports"]]
        self.assertEqual(ends, [("host7", 1), ("leaf2", 2)])

    def test_a_switch_that_has_restarted_is_one_problem(self):
        self.up("--topology", "fat-tree:6,2")
        self.uhca("node", "off", "spine2")
        self.uhca("node", "on", "spine2")
        text = "spine2 may have restarted: all its 6 links have counted link_downed"
        until("its links are back", lambda: self.problems() == [("errors", text)])
        self.uhca("node", "reboot", "leaf2")
        texts = [
            "leaf2 may have restarted: all its 6 links have counted link_downed",
            "spine2 may have restarted: 5 of its 6 links have counted link_downed",
        ]
        until("there are two", lambda: self.problems() == [("errors", each) for each in texts])

    def test_nodes_that_share_a_name_are_told_apart(self):
        self.up_with(DUMP.replace('"b[1]"', '"b1"').replace('"edge"', '""'))
        self.uhca("node", "off", "0x20")
        self.uhca("link", "up", "a", "--rate", "1x")
        (_, off), (_, slow) = self.problems()
        self.assertEqual(off, "0x0000000000000020 is off: 1 link down")
        self.assertIn("0x0000000000000100:1 - a HCA-1:1 runs at 1xEDR", slow)

    def test_the_lack_of_a_manager_concerns_every_node(self):
        self.up("--topology", "fat-tree:4,2", sm="opensm")
        self.uhca("link", "down", "leaf3:3", "leaf3:4")
        self.uhca("node", "reboot", "host7")
        self.assertIn("no subnet manager reaches", self.uhca("status", "host6"))
        self.uhca("node", "off", "host0")
        self.assertIn("no subnet manager runs", self.uhca("status", "host3"))

    def test_no_manager(self):
        self.up(sm="none")
        text = "no subnet manager runs: 2 links stuck in Init"
        self.assertEqual(self.problems(), [("no_manager", text)])

    def test_a_part_that_the_manager_cannot_reach(self):
        self.up("--topology", "fat-tree:4,2", sm="opensm")
        self.uhca("link", "down", "leaf3:3", "leaf3:4")
        text = "no subnet manager reaches leaf3 and 2 hosts: no route will follow a change"
        self.assertEqual(self.problems()[0], ("no_manager", text))

    def test_each_subnet_shows_its_master(self):
        rail = 'Switch 2 "s{0}"\n[1] "h{0}"[1]\n\nHca 1 "h{0}"\n\n'
        self.up_with(rail.format(0) + rail.format(1), sm="opensm")
        self.assertRegex(self.uhca("status"), r"\AFabric .*\n.*\nSM .* on h0, .*\nSM .* on h1, ")

    def test_a_host_that_is_the_master_of_two_rails(self):
        rails = "".join(f'Switch 2 "s{n}"\n[1] "h"[{n}]\n\n' for n in (1, 2))
        self.up_with(rails + 'Hca 2 "h"\n', sm="opensm")
        self.assertRegex(self.uhca("status"), r"\nSM .* on h:1, .*\nSM .* on h:2, ")

    def test_a_port_that_the_manager_leaves_in_init(self):
        self.up(sm="none")
        manager = self.start_on("host0", "opensm -f opensm.log")
        until("all is well", lambda: self.problems() == [])
        manager.send_signal(signal.SIGSTOP)
        self.uhca("link", "down", "host1")
        self.uhca("link", "up", "host1")
        text = "host1:1 - switch0:2 is in Init: the subnet manager has not made it active"
        self.assertEqual(self.problems()[0], ("not_active", text))

    def test_a_failed_device(self):
        self.up("--quirks", "crash=CREATE_RMP")
        self.puppet("host0").ask("srq")
        until("the card fails", self.problems)
        self.assertRegex(self.uhca("status"), r"\AProblems\n  uhca0 of host0 has failed: ")


class SlowLinks(TopologyCase):
    def slow(self, topology):
        self.up_with(topology)
        return [text for _, text in self.problems()]

    def test_odd_ones_among_their_like(self):
        self.assertEqual(
            self.slow(two_tiers(["4xEDR", "4xQDR", "4xEDR"], ["4xEDR", "1xEDR", "2xHDR"])),
            [
                "s1:2 - h12:1 runs at 1xEDR, but similar links run at 4xEDR",
                "s0:2 - h02:1 runs at 4xQDR, but similar links run at 4xEDR",
            ],
        )

    def test_one_lane_is_a_fault_however_fast(self):
        (slow,) = self.slow(two_tiers(["4xEDR", "1xNDR", "4xEDR"]))
        self.assertIn("runs at 1xNDR", slow)

    def test_a_slower_tier_or_rack_is_no_fault(self):
        racks = (["4xHDR"] * 4, ["4xHDR"] * 4, ["4xFDR"] * 2)
        self.assertEqual(self.slow(two_tiers(*racks, uplink="4xQDR")), [])

    def test_an_aggregation_node_is_no_fault(self):
        topology = two_tiers(["4xHDR", "4xHDR", "1xHDR"])
        self.assertEqual(
            self.slow(topology.replace("h03", "Mellanox Technologies Aggregation Node")), []
        )


DUMP = """switchguid=0x100(100)
Switch 4 "S-0000000000000100" # "edge" base port 0 lid 8 lmc 0
[1] "H-0000000000000010"[1](11) # "a HCA-1" lid 1 4xEDR
[2] "H-0000000000000020"[1](21) # "b[1]" lid 2 4xEDR
[3] "H-0000000000000030"[1](31) # "b1" lid 3 4xEDR

caguid=0x10
Ca 1 "H-0000000000000010" # "a HCA-1"

caguid=0x20
Ca 1 "H-0000000000000020" # "b[1]"

caguid=0x30
Ca 1 "H-0000000000000030" # "b1"
"""


class ByName(TopologyCase):
    def chosen(self, *names):
        report = json.loads(self.uhca("status", "--json", *names))
        return [node["name"] for node in report["nodes"] if node["selected"]]

    def test_every_way_to_name_a_node(self):
        self.up_with(DUMP)
        self.uhca("node", "set", "a", "description=renamed")
        for name in ("a HCA-1", "a", "H-0000000000000010", "0x10", "a*", "renamed"):
            self.assertEqual(self.chosen(name), ["a HCA-1"], name)
        self.assertEqual(self.chosen("b[1]"), ["b[1]"])
        self.assertEqual(self.chosen("b[0-9]", "edge", "e*"), ["edge", "b1"])
        self.assertIn('no node matches "c*"', self.refusal("status", "a", "c*"))
        self.assertIn("name no node", self.refusal("status", "a", "--svg", "a.svg"))

    def test_a_switch_has_all_its_ports_and_only_its_problems(self):
        self.up("--topology", "fat-tree:24,2")
        self.uhca("node", "off", "spine1", "host200")
        text = self.uhca("status", "leaf2")
        self.assertEqual(text.count("\nleaf2:"), 24)
        self.assertIn("spine1 is off", text)
        self.assertNotRegex(text, "host200|leaf3|more")

    def test_indexes_lead_to_the_right_nodes(self):
        self.up("--topology", "fat-tree:4,2", sm="opensm")
        self.puppet("host5")
        self.uhca("node", "off", "leaf2")
        report = json.loads(self.uhca("status", "--json", "host5"))
        names = [node["name"] for node in report["nodes"]]
        self.assertEqual(names, ["host5", "leaf2", "host0"])
        self.assertEqual([len(node["ports"]) for node in report["nodes"]], [1, 0, 0])
        self.assertEqual(report["nodes"][0]["ports"][0]["peer"], {"node": 1, "port": 2})
        self.assertEqual([(c["program"], c["node"]) for c in report["clients"]], [("puppet", 0)])
        self.assertEqual(report["subnet_manager"]["node"], 2)
        self.assertEqual(report["subnet_managers"][0]["node"], 2)
        (problem,) = report["problems"]
        self.assertEqual((problem["node"], problem["ports"]), (1, [{"node": 0, "port": 1}]))


if __name__ == "__main__":
    unittest.main()
