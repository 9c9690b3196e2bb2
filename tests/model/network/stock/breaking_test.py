"""`uhca node` and `uhca link`, as stock OpenSM and the stock diagnostics see them."""

import re
import unittest

from harness import Case, await_line, built, find, until
from subnet import SMALL_TREE, await_log, await_state, field, lid_of, start_opensm

# These are Linux's name, perfquery's name and the width of each counter in PortCounters.
ERROR_COUNTERS = [
    ("symbol_error", "SymbolErrorCounter", 16),
    ("link_error_recovery", "LinkErrorRecoveryCounter", 8),
    ("link_downed", "LinkDownedCounter", 8),
    ("port_rcv_errors", "PortRcvErrors", 16),
    ("port_rcv_remote_physical_errors", "PortRcvRemotePhysicalErrors", 16),
    ("port_rcv_switch_relay_errors", "PortRcvSwitchRelayErrors", 16),
    ("port_xmit_discards", "PortXmitDiscards", 16),
    ("port_xmit_constraint_errors", "PortXmitConstraintErrors", 8),
    ("port_rcv_constraint_errors", "PortRcvConstraintErrors", 8),
    ("local_link_integrity_errors", "LocalLinkIntegrityErrors", 4),
    ("excessive_buffer_overrun_errors", "ExcessiveBufferOverrunErrors", 4),
    ("VL15_dropped", "VL15Dropped", 16),
    ("port_xmit_wait", "PortXmitWait", 32),
]
COUNTERS = "/sys/class/infiniband/uhca0/ports/1/counters"


class Tree(Case):
    def node(self, name):
        return next(node for node in self.status()["nodes"] if node["name"] == name)

    def lid(self, name):
        return self.node(name)["ports"][0]["lid"]

    def await_all_active(self):
        def active():
            ports = (port for node in self.status()["nodes"] for port in node["ports"])
            return all(port["state"] == "active" for port in ports if port["peer"])

        until("every cabled port is active", active)

    def manage(self):
        """This OpenSM learns of changes only by traps."""
        start_opensm(self.up("--topology", SMALL_TREE, sm="none"))
        await_log(self, "SUBNET UP")


class Power(Tree):
    def check_stream(self):
        self.environment["UHCA"] = str(self.command)
        program = f"{built('reroute_test')} --gtest_filter=Reboot.*"
        self.assertIn("[  PASSED  ] 1 test", self.on("host7", program))

    def test_a_stream_survives_reboots_of_spines_under_opensm(self):
        self.manage()
        self.check_stream()

    def test_a_stream_survives_reboots_of_spines_under_the_static_manager(self):
        self.up("--topology", SMALL_TREE)
        self.check_stream()

    def test_opensm_writes_a_rebooted_switch_afresh(self):
        self.manage()
        lid = self.lid("leaf3")
        for host in (1, 7):
            self.start_on(f"host{host}", f"mckey -m 239.1.1.1 -b 198.19.0.{host + 1}")

        def tables():
            commands = (f"ibroute {lid}", f"ibroute -M {lid}", f"smpquery pkeys {lid} 1")
            return [self.on("host0", command, None) for command in commands]

        until("the group has a tree", lambda: re.search(r"0xc00\w +x +x", tables()[1]))
        before = tables()
        self.uhca("node", "set", "leaf3:1", "symbol_error=5")
        self.uhca("node", "reboot", "leaf3")
        self.await_all_active()
        until("the tables are as before", lambda: tables() == before)
        self.assertEqual(field("SymbolErrorCounter", self.on("host0", f"perfquery {lid} 1")), "0")
        self.assertEqual(field("LinkDownedCounter", self.on("host7", "perfquery")), "1")

    def test_with_no_manager_a_rebooted_switch_stays_empty(self):
        manager = start_opensm(self.up("--topology", SMALL_TREE, sm="none"))
        await_log(self, "SUBNET UP")
        manager.kill()
        manager.wait()
        self.uhca("node", "reboot", "spine0")
        self.assertEqual(field("LinearFdbTop", self.on("host0", "smpquery -D si 0,1,3")), "0")
        self.assertEqual(field("Lid", self.on("host0", "smpquery -D pi 0,1,3 0")), "0")
        self.assertEqual({port["state"] for port in self.node("spine0")["ports"]}, {"init"})

    def test_a_hosts_programs_see_their_port_go_down_and_come_back(self):
        self.manage()
        first, second = self.connect(self.puppet("host2"), self.puppet("host7"))
        watcher = self.start_on("host7", "stdbuf -oL ibv_asyncwatch")
        await_line(watcher, "async event FD")
        self.uhca("node", "off", "host7")
        await_line(watcher, "IBV_EVENT_PORT_ERR")
        self.assertIn("State: Down", self.on("host7", "ibstat"))
        self.assertFalse(self.node("host7")["powered"])
        self.assertNotIn("host7", self.on("host0", "ibnetdiscover"))
        self.uhca("node", "on", "host7")
        await_line(watcher, "IBV_EVENT_PORT_ACTIVE")
        self.await_all_active()
        self.assertEqual(lid_of(self, "host7"), second.lid)
        self.check_transfers(first, second)

    def test_our_opensm_goes_on_after_its_own_host_and_leaf_reboot(self):
        self.up("--topology", SMALL_TREE, sm="opensm")
        self.uhca("node", "reboot", "host0", "leaf0")
        self.await_all_active()
        self.both_ends("ib_write_bw -n 10", "host0", "host7")


class Cables(Tree):
    def link_of(self, switch, port):
        info = self.on("host0", f"iblinkinfo -G {self.node(switch)['guid']}")
        return " ".join(find(rf"^ +\d+ +{port}\[  \] (.*)$", info).split())

    def test_two_hosts_change_places(self):
        self.manage()
        first, second = self.connect(self.puppet("host1"), self.puppet("host7"))
        self.check_transfers(first, second)
        self.uhca("link", "remove", "host1", "leaf0:2", "host7:1")
        self.assertIsNone(self.node("leaf0")["ports"][1]["peer"])
        self.uhca("link", "add", "host1:1", "leaf3:2")
        self.uhca("link", "add", "leaf0:2", "host7", "--rate", "1xQDR")
        self.await_all_active()
        self.assertRegex(self.link_of("leaf0", 2), r'1X 10.0 Gbps Active.*"host7"')
        self.assertRegex(self.link_of("leaf3", 2), r'4X 25.78125 Gbps Active.*"host1"')
        self.check_transfers(first, second)

    def test_a_link_comes_up_narrower_or_slower(self):
        self.manage()
        for option, shown, in_sysfs in [
            (["--rate", "1x"], r"1X 25.78125 Gbps Active.*Could be 4X", "25 Gb/sec (1X EDR)"),
            (["--rate", "fdr"], r"4X 14.0625 Gbps Active.*Could be 25.78125", "56 Gb/sec (4X FDR)"),
            ([], r"4X 25.78125 Gbps Active.*\( \)", "100 Gb/sec (4X EDR)"),
        ]:
            self.uhca("link", "up", "host1", *option)
            await_state(self, "Active", "host1")
            self.assertRegex(self.link_of("leaf0", 2), shown)
            self.assertIn(in_sysfs, self.on("host1", f"cat {COUNTERS}/../rate"))
            self.assertEqual(self.node("host1")["ports"][0]["best_rate"], "4xEDR")

    def test_a_link_that_is_bad_in_the_topology_can_be_mended(self):
        (self.home / "net").write_text('Switch 2 "s"\n[1] "a"[1] 1xHDR\nHca 1 "a"\n')
        self.up("--topology", "net", sm="opensm")
        for rate, shown in (("4x", "4X HDR"), ("2xFDR", "2X FDR"), ("FDR10", "4X FDR10")):
            self.uhca("link", "up", "a", "--rate", rate)
            self.assertIn(shown, self.on("a", "ibstatus"))

    def test_a_bad_request_names_its_cause_and_changes_nothing(self):
        self.up("--topology", SMALL_TREE)
        self.uhca("link", "remove", "host7")
        self.uhca("node", "off", "host6")
        before = self.status()["nodes"]
        for words, cause in {
            "link add host7": "joins two ports",
            "link add host7 host7": "joins two ports",
            "link add host7 leaf0:1": "leaf0:1 has a cable to host0:1 already",
            "link up host1 host2 --rate 3x": "such as 1x, QDR or 1xQDR",
            "link down host1 --rate 1x": "belongs to `link up`",
            "link remove host1 host7": "host7:1 has no cable",
            "node off": "name an action and a node",
            "node off spine0 spine9": 'no node "spine9"',
            "node reboot spine0:1": "no power of its own",
            "node set host1": "name a node and a setting",
            "node set host1 symbol_error": "not NAME=VALUE",
            "node set host1 symbol_error=1 colour=red": 'no setting "colour"',
            "node set host1 =1": 'no setting ""',
            "node set host1 symbol_error=-1": "whole number",
            "node set host1 symbol_error=": "whole number",
            "node set leaf0 description=x symbol_error=1": "PORT from 1 to 4",
            f"node set host1 description={'x' * 65}": "at most 64 bytes",
            "node set host6 symbol_error=1": "host6 is off",
        }.items():
            self.assertIn(cause, self.refusal(*words.split()))
        self.assertEqual(self.status()["nodes"], before)


class Settings(Tree):
    def check_counters(self, values):
        perfquery = self.on("host1", "perfquery")
        errors = self.on("host0", "ibqueryerrors", None)
        files = dict(re.findall(r"(\w+):(\d+)", self.on("host1", f"grep -r . {COUNTERS}")))
        port = self.node("host1")["ports"][0]
        status = port["errors"] | {"port_xmit_wait": port["xmit_wait"]}
        for (name, title, _), value in zip(ERROR_COUNTERS, values, strict=True):
            self.assertIn(f"[{title} == {value}]", errors)
            seen = (int(field(title, perfquery)), int(files[name]), status[name])
            self.assertEqual(seen, (value,) * 3, name)

    def test_every_tool_sees_each_counter_and_where_it_saturates(self):
        self.up("--topology", SMALL_TREE, sm="opensm")
        values = range(1, len(ERROR_COUNTERS) + 1)
        settings = (f"{each[0]}={n}" for each, n in zip(ERROR_COUNTERS, values, strict=True))
        self.assertEqual(self.uhca("node", "set", "host1", *settings), "")
        self.check_counters(values)

        settings = (f"{title}={1 << 40}" for _, title, _ in ERROR_COUNTERS)
        self.assertIn(
            "PortRcvErrors saturates at 65535", self.uhca("node", "set", "host1:1", *settings)
        )
        self.uhca("link", "down", "host1")
        self.uhca("link", "up", "host1")
        self.await_all_active()
        self.check_counters([(1 << bits) - 1 for *_, bits in ERROR_COUNTERS])
        self.on("host0", "ibqueryerrors -k", None)
        self.assertIn("0 ports have errors", self.on("host0", "ibqueryerrors"))

    def test_data_counters_stop_in_32_bits_and_go_on_in_64(self):
        self.up()
        self.uhca("node", "set", "host0", "port_xmit_data=0xfffffff0", "port_xmit_packets=1000")
        self.assertEqual(self.on("host0", f"cat {COUNTERS}/port_xmit_packets"), "1000\n")
        self.both_ends("ib_write_bw -s 4096 -n 100", "host1", "host0")
        self.assertEqual(field("PortXmitData", self.on("host0", "perfquery")), str(2**32 - 1))
        words = int(field("PortXmitData", self.on("host0", "perfquery -x")))
        self.assertAlmostEqual(words - 2**32, 102_400, delta=5_000)

    def test_perfquery_shows_data_by_service_level(self):
        self.up()
        switch = self.lid("switch0")
        for words in ((), ("--delay", "1us")):  # A fault makes the messages travel as packets.
            self.uhca("link", "fault", "host0", *words or ["--clear"])
            self.both_ends("ib_write_bw -s 4096 -n 100 -S 5", "host1", "host0")
            for option, port, name in (("-X", 2, "XmtDataSL"), ("-S", 1, "RcvDataSL")):
                shown = self.on("host0", f"perfquery {option} -r {switch} {port}")
                self.assertAlmostEqual(int(field(f"{name}5", shown)), 102_400, delta=5_000)
                self.assertEqual(field(f"{name}4", shown), "0")

    def test_perfquery_shows_the_details_of_errors(self):
        self.up()
        switch = self.lid("switch0")
        self.uhca("node", "set", "switch0:1", "PortSwHOQLifetimeLimitDiscards=4")
        self.on("host0", "perfquery -t 10 999", None)
        self.uhca("link", "fault", "host1", "--corrupt", "1")
        self.on("host1", f"perfquery -t 10 {switch}", None)
        for option, port, detail, whole in (
            ("-E", 1, "PortDLIDMappingErrors", "PortRcvSwitchRelayErrors"),
            ("-E", 2, "PortLocalPhysicalErrors", "PortRcvErrors"),
        ):
            count = field(detail, self.on("host0", f"perfquery {option} {switch} {port}"))
            self.assertNotEqual(count, "0")
            self.assertEqual(field(whole, self.on("host0", f"perfquery {switch} {port}")), count)
        for expected in ("4", "0"):
            shown = self.on("host0", f"perfquery -D -r {switch} 1")
            self.assertEqual(field("PortSwHOQLifetimeLimitDiscards", shown), expected)

    def test_a_description_reaches_the_tools_and_the_sa(self):
        self.manage()
        text = "rack 7, a=b: Zürich"
        for name in ("host5", "leaf2"):
            self.uhca("node", "set", name, f"description={name} {text}")
            until("the SA has it", lambda name=name: f"{name} rack" in self.on("host0", "saquery"))
        self.uhca("node", "reboot", "leaf2")
        self.assertIn("leaf2 rack 7, a=b", self.on("host0", "iblinkinfo"))
        self.assertIn(text, self.on("host5", "cat /sys/class/infiniband/uhca0/node_desc"))
        self.assertEqual(self.node("host5")["description"], f"host5 {text}")


if __name__ == "__main__":
    unittest.main()
