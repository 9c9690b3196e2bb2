"""infiniband-diags and ibdiagnet give right answers, and so does `uhca link`."""

import re
import unittest

from harness import Case, Sandbox, find, until
from subnet import SMALL_TREE, SWITCH72, await_state, field


def records(discovered: str) -> list[str]:
    """ibnetdiscover's nodes, without their order or the LIDs that a manager chose."""
    body = re.sub(r"^#.*\n|lid \d+", "", discovered, flags=re.MULTILINE)
    return sorted(record.strip() for record in body.split("\n\n") if record.strip())


class OnTheLargeSwitch(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.fabric = cls.enterClassContext(Sandbox()).up("--topology", SWITCH72, sm="opensm")
        named = re.findall(r'# "([\w-]+)" lid (\d+)', cls.fabric.on("host0", "ibnetdiscover"))
        cls.lids = {name: int(lid) for name, lid in named}

    def test_ibstat_ibstatus_and_sminfo(self) -> None:
        own, manager = self.lids["host40"], self.lids["host0"]
        self.assertRegex(
            self.fabric.on("host40", "ibstat"),
            rf"(?s)State: Active.*LinkUp.*Rate: 100.*Base lid: {own}\n.*SM lid: {manager}\n",
        )
        self.assertRegex(
            self.fabric.on("host40", "ibstatus"),
            rf"(?s)base lid:\s+{own:#x}\n.*4: ACTIVE.*100 Gb/sec \(4X EDR\)",
        )
        self.assertRegex(self.fabric.on("host40", "sminfo"), rf"sm lid {manager} .*SMINFO_MASTER")

    def test_ibhosts_ibswitches_and_iblinkinfo(self) -> None:
        hosts = re.findall(r'"(.*)"', self.fabric.on("host0", "ibhosts"))
        self.assertCountEqual(hosts, [f"host{i}" for i in range(72)])
        switches = re.findall(r'ports 36 "(.*)"', self.fabric.on("host0", "ibswitches"))
        self.assertCountEqual(switches, [f"chip-{letter}" for letter in "ABCDEF"])
        links = self.fabric.on("host0", "iblinkinfo --line")
        self.assertEqual(len(re.findall(r"4X +25.78125 Gbps Active/  LinkUp", links)), 72 + 6 * 36)
        self.assertRegex(links, r'chip-A" +\d+ +1\[.* 9\[  \] "chip-E"')

    def test_ibroute_ibtracert_and_smpquery(self) -> None:
        chip, host = self.lids["chip-A"], self.lids["host5"]
        routes = self.fabric.on("host0", f"ibroute {chip}")
        self.assertIn("78 valid lids dumped", routes)
        self.assertRegex(routes, rf"{host:#06x} 024 .*'host5'")
        trace = self.fabric.on("host0", f"ibtracert {host} {self.lids['host71']}")
        self.assertRegex(trace, r'(?s)"host5".*"chip-A".*"chip-[EF]".*"chip-D".*"host71"')
        self.assertIn("host5", self.fabric.on("host0", "smpquery -D nodedesc 0,1,24"))
        self.assertIn("host5", self.fabric.on("host40", f"smpquery -c nodedesc {chip} 0,24"))
        self.assertEqual(
            field("NumPorts", self.fabric.on("host0", f"smpquery nodeinfo {chip}")), "36"
        )
        top = field("LinearFdbTop", self.fabric.on("host0", f"smpquery switchinfo {chip}"))
        self.assertEqual(int(top), max(self.lids.values()))
        self.assertIn("0: 0xffff 0x0000", self.fabric.on("host0", f"smpquery pkeys {host}"))

    def test_saquery_gives_whole_tables(self) -> None:
        for table, count in {"NR": 78, "LR": 288, "SWIR": 6, "PIR": 72 + 6 * 37}.items():
            printed = self.fabric.on("host40", f"saquery -t 20000 --smkey 1 {table}")
            self.assertEqual(len(re.findall(r"Record dump", printed)), count, table)
        ends = f"{self.lids['host1']}:{self.lids['host71']}"
        path = self.fabric.on("host0", f"saquery -p --src-to-dst {ends}")
        self.assertEqual((field("mtu", path), field("rate", path)), ("0x85", "0x90"))

    def test_ibping(self) -> None:
        self.fabric.start_on("host60", "ibping -S")
        ping = f"ibping -f -c 20 -L {self.lids['host60']}"
        until(
            "the pongs come",
            lambda: "20 received, 0% packet loss" in self.fabric.on("host0", ping, None),
        )

    def test_ibnetdiscovers_output_loads_as_the_same_fabric(self) -> None:
        sample, site = SWITCH72.with_suffix(".ibnetdiscover"), self.fabric.home / "site"
        with Sandbox() as clone, Sandbox() as again:
            site.write_text(first := clone.up("--topology", sample).on("host0", "ibnetdiscover"))
            second = again.up("--topology", site).on("host0", "ibnetdiscover")
        self.assertEqual(records(second), records(first))
        # Only the vendor and the part, which ibsim leaves zero, differ from the sample's.
        anonymous = re.sub(r"(vendid|devid)=\w+", r"\1=0x0", first)
        self.assertEqual(records(anonymous), records(sample.read_text()))


class OnASmallTree(Case):
    def setUp(self) -> None:
        super().setUp()
        self.up("--topology", SMALL_TREE, sm="opensm")
        self.leaf = find(r'"leaf0".* lid (\d+)', self.on("host0", "ibswitches"))

    def test_ibportstate(self) -> None:
        def change(words: str, state: str) -> str:
            self.on("host0", f"ibportstate {self.leaf} 2 {words}")
            await_state(self, state, "host1")
            return self.on("host1", "ibstatus")

        self.assertIn("2: Polling", change("disable", "Down"))
        query = self.on("host0", f"ibportstate {self.leaf} 2 query")
        self.assertEqual(field("PhysLinkState", query), "Disabled")
        self.assertIn("4X EDR", change("enable", "Active"))
        self.assertIn("4X EDR", change("speed 2 espeed 30", "Active"))
        self.assertIn("20 Gb/sec (4X DDR)", change("reset", "Active"))

    def test_perfquery_and_ibqueryerrors_show_a_bad_cable(self) -> None:
        self.assertIn("0 ports have errors", self.on("host0", "ibqueryerrors"))
        self.uhca("link", "fault", "leaf0:2", "--corrupt", "5%", "--seed", "3")
        self.both_ends("ib_write_bw -s 4096 -n 200 -u 12", "host0", "host1")
        self.uhca("link", "fault", "host1", "--clear")
        errors = int(field("PortRcvErrors", self.on("host0", f"perfquery {self.leaf} 2")))
        self.assertGreater(errors, 0)
        self.assertRegex(
            self.on("host0", "ibqueryerrors", None), rf"port 2: .*PortRcvErrors == {errors}\]"
        )
        self.on("host0", f"perfquery -R {self.leaf} 2")
        self.assertEqual(field("PortRcvErrors", self.on("host0", f"perfquery {self.leaf} 2")), "0")

    def test_ibdiagnet(self) -> None:
        report = self.on("host1", f"ibdiagnet -o {self.home}")
        self.assertIn("14 nodes (6 Switches & 8 CA-s) discovered", report)
        self.assertIn("PKey:0x7fff Hosts:8 full:8 limited:0", report)
        stages = re.findall(r"^    \w.* (\d+) +(\d+) *$", report, re.MULTILINE)
        # OpenSM makes the IPoIB group at 10 Gb/s, which earns a warning on any faster fabric.
        self.assertEqual(stages, [("0", "0")] * 5 + [("0", "1")])
        self.assertIn("Suboptimal rate for group", report)

    def test_uhca_link_names_what_is_wrong_and_changes_nothing(self) -> None:
        for words, cause in {
            "down host1 leaf9:1": 'no node "leaf9"',
            "down leaf0:5": "PORT from 1 to 4",
            "down host1 --drop 1%": "takes no options",
            "fault host1": "either --clear",
            "fault host1 --drop 5": "probability from 0 to 1",
            "fault host1 --drop nan": "probability from 0 to 1",
            "fault host1 --delay 5": "with its unit",
            "fault host1 --delay 1ms --seed x": "whole number",
        }.items():
            self.assertIn(cause, self.refusal("link", *words.split()))
        self.assertEqual(field("LinkDownedCounter", self.on("host1", "perfquery")), "0")


class OnAVirtualFunction(Case):
    def test_perfquery_needs_no_qp0(self) -> None:
        self.up("--quirks", "vf")
        self.both_ends("ib_write_bw -s 4096 -n 100", "host1", "host0")
        words = int(field("PortXmitData", self.on("host0", "perfquery -x")))
        self.assertAlmostEqual(words * 4, 409_600, delta=20_000)

    def test_the_node_starts_though_its_counters_cannot_be_read(self) -> None:
        self.up("--quirks", "vf,stuck=QUERY_VPORT_COUNTER,timeout=1000")
        self.assertIn("PORT_ACTIVE", self.on("host0", "ibv_devinfo"))
        self.assertIn("QUERY_VPORT_COUNTER", self.uhca("status"))


if __name__ == "__main__":
    unittest.main()
