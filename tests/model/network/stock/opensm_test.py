"""Stock OpenSM on our driver: routing, failures, partitions and the SA."""

import re
import unittest

from harness import Case, Sandbox, await_line, built, find, finish, until
from subnet import SMALL_TREE, SWITCH72, await_log, await_state, field, lid_of, start_opensm


def traced_ports(fabric: Sandbox, source: int, target: int) -> set[tuple[int, int]]:
    """The LID and number of each port by which ibtracert says that packets leave."""
    route = fabric.on("host0", f"ibtracert {source} {target}")
    hops = re.findall(r"^\[(\d+)\] -> .* lid (\d+)-", route, re.MULTILINE)
    lids = [source] + [int(lid) for _, lid in hops]
    return {(lid, int(port)) for lid, (port, _) in zip(lids, hops, strict=False)}


def words_sent(fabric: Sandbox) -> dict[tuple[int, int], int]:
    """Every port's PortXmitData, by LID and number."""
    nodes = re.findall(r"(?s)lid\.+(\d+).*?node_guid\.+(\w+)", fabric.on("host0", "saquery NR"))
    lids = {int(guid, 16): int(lid) for lid, guid in nodes}
    pattern = r"GUID (0x\w+) port (\d+): \[PortXmitData == (\d+)"
    rows = re.findall(pattern, fabric.on("host0", "ibqueryerrors --counters"))
    assert len(rows) >= 72 + 6 * 36
    return {(lids[int(guid, 16)], int(port)): int(words) for guid, port, words in rows}


class Managed(Case):
    def manage(self, topology, options=""):
        """Brings a fabric up under the test's own OpenSM."""
        start_opensm(self.up("--topology", topology, sm="none"), options)
        await_log(self, "SUBNET UP")


class Routing(Managed):
    def check_engine(self, engine: str, options: str = "") -> None:
        self.manage(SWITCH72, f"-R {engine} {options}")
        await_log(self, f"{engine} tables configured on all switches")
        route = traced_ports(self, lid_of(self, "host3"), lid_of(self, "host70"))
        self.assertEqual(len(route), 4)
        before = words_sent(self)
        self.both_ends("ib_write_bw -s 1048576 -n 64", "host70", "host3")
        risen = {port: 4 * (words - before[port]) for port, words in words_sent(self).items()}
        # The queries and the acknowledgements add far less than the 64 MiB.
        self.assertEqual({port for port, rise in risen.items() if rise > 4 << 20}, route)
        for port in route:
            self.assertAlmostEqual(risen[port], 64 << 20, delta=2 << 20)

    def test_minhop(self) -> None:
        self.check_engine("minhop")

    def test_updn(self) -> None:
        self.check_engine("updn")

    def test_ftree(self) -> None:
        self.check_engine("ftree")

    def test_lmc_qos_and_mkey(self) -> None:
        self.up("--topology", SMALL_TREE, sm="none")
        self.assertIn("State: Initializing", self.on("host0", "ibstat"))
        settings = "m_key 0x1234\nm_key_protection_level 2\nforce_log_flush TRUE\n"
        (self.home / "keyed.conf").write_text(settings)
        self.start_on("host0", f"opensm -F keyed.conf -f {self.home}/host0.log -l 2 -Q")
        self.assertNotIn("ERR", await_log(self, "SUBNET UP"))
        lid = lid_of(self, "host7")
        self.assertEqual(
            field("LMC", self.on("host0", f"smpquery -y 0x1234 portinfo {lid + 3}")), "2"
        )
        self.assertIn(
            "| 0| 1| 2| 3| 4| 5| 6| 7|", self.on("host0", f"smpquery -y 0x1234 sl2vl {lid}")
        )
        self.assertIn("failed", self.on("host0", f"smpquery -t 50 portinfo {lid}", None))
        await_log(self, "num:256")
        self.both_ends("ib_send_bw -S 5 -n 100", "host7", "host1")


class Failures(Managed):
    def test_a_transfer_survives_pulled_spine_cables(self) -> None:
        self.manage(SMALL_TREE)
        self.environment["UHCA"] = str(self.command)
        program = f"{built('reroute_test')} --gtest_filter=Reroute.*"
        self.assertIn("[  PASSED  ] 1 test", self.on("host7", program))
        await_log(self, "num:128")

    def test_the_standby_takes_over_from_a_killed_master(self) -> None:
        self.up("--topology", SMALL_TREE, sm="none")
        master = start_opensm(self, "-p 9")
        await_log(self, "SUBNET UP")
        start_opensm(self, "-p 1", "host7")
        await_log(self, "Entering STANDBY state", "host7")
        watcher = self.start_on("host2", "stdbuf -oL ibv_asyncwatch")
        self.assertIn("async event FD", await_line(watcher))

        master.kill()
        await_log(self, "SUBNET UP", "host7")
        self.assertIn(f"sm lid {lid_of(self, 'host7')} ", self.on("host2", "sminfo"))
        self.assertNotIn("IsSM", self.on("host0", "smpquery -D portinfo 0"))
        self.uhca("link", "down", "host2")
        self.uhca("link", "up", "host2")
        await_state(self, "Active", "host2")
        watcher.terminate()
        events = watcher.stdout.read()
        for event in ["SM_CHANGE", "CLIENT_REREGISTER", "PORT_ERR", "PORT_ACTIVE"]:
            self.assertIn(f"IBV_EVENT_{event}", events)

    def test_partitions_keep_two_hosts_apart(self) -> None:
        self.up("--topology", SMALL_TREE, sm="none")
        guid = {
            host: find(r"Port GUID: (\w+)", self.on(host, "ibstat"))
            for host in ["host1", "host2", "host7"]
        }
        (self.home / "partitions").write_text(
            "Default=0x7fff : ALL=limited, SELF=full ;\n"
            f"Red=0x10, indx0 : {guid['host1']}=full, {guid['host2']}=full ;\n"
            f"Blue=0x20, indx0 : {guid['host7']}=full ;\n"
        )
        start_opensm(self, "-P partitions")
        await_log(self, "SUBNET UP")
        table = self.on("host1", "cat /sys/class/infiniband/uhca0/ports/1/pkeys/0")
        self.assertEqual(table.strip(), "0x8010")
        self.both_ends("ib_write_bw -n 20", "host2", "host1")
        # The path query leaves in the default partition, which is not the first in the table.
        self.start_on("host2", "rping -s -V -C 2")
        ping = "rping -c -V -v -C 2 -a 198.19.0.3"
        until("rping connects", lambda: "ping-1" in self.on("host1", ping, None))

        _, client = self.serve("host7", "ib_write_bw -u 8")
        self.assertIn("Failed status 12", self.on("host1", client, None))
        leaf = find(r'"leaf3".* lid (\d+)', self.on("host0", "ibswitches"))
        counted = field("PortXmitConstraintErrors", self.on("host0", f"perfquery {leaf} 2"))
        self.assertGreater(int(counted), 0)
        await_log(self, "num:259")


class Administration(Managed):
    def test_osmtest(self) -> None:
        self.manage(SMALL_TREE)
        for flow in "ca":
            printed = self.on("host1", f"osmtest -f {flow} -w 1 -l osmtest.log")
            self.assertRegex(printed, r"OSMTEST: TEST .* PASS")

    def test_multicast_joined_through_the_sa_is_delivered(self) -> None:
        self.manage(SMALL_TREE)
        self.both_ends("ib_send_bw -c UD -g -n 100 -s 512", "host7", "host1")
        counters = {host: self.on(host, "perfquery -x") for host in ["host7", "host4"]}
        self.assertEqual(field("PortMulticastRcvPkts", counters["host7"]), "100")
        self.assertEqual(field("PortMulticastRcvPkts", counters["host4"]), "0")

    def test_a_second_manager_on_one_port_is_refused(self) -> None:
        self.up(sm="opensm")
        until("there is a master", lambda: "SMINFO_MASTER" in self.on("host0", "sminfo", None))
        second = finish(self.start_on("host0", "opensm -o -f stdout", "--explain"), None)
        self.assertIn("another agent on this port serves class", second)
        self.assertIn("SMINFO_MASTER", self.on("host0", "sminfo"))


if __name__ == "__main__":
    unittest.main()
