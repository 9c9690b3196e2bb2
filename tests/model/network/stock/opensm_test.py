"""Stock OpenSM on our driver: routing, failures, partitions and the SA."""

import os
import re
import unittest

from subnet import SWITCH72, UHCA, Fabric, field, find, managed, wait_for

SMALL_TREE = "fat-tree:4,2"


def traced_ports(fabric: Fabric, source: int, target: int) -> set[tuple[int, int]]:
    """The LID and number of each port by which ibtracert says that packets leave."""
    route = fabric.run(f"ibtracert {source} {target}")
    hops = re.findall(r"^\[(\d+)\] -> .* lid (\d+)-", route, re.MULTILINE)
    lids = [source] + [int(lid) for _, lid in hops]
    return {(lid, int(port)) for lid, (port, _) in zip(lids, hops, strict=False)}


def words_sent(fabric: Fabric) -> dict[tuple[int, int], int]:
    """Every port's PortXmitData, by LID and number."""
    nodes = re.findall(r"(?s)lid\.+(\d+).*?node_guid\.+(\w+)", fabric.run("saquery NR"))
    lids = {int(guid, 16): int(lid) for lid, guid in nodes}
    pattern = r"GUID (0x\w+) port (\d+): \[PortXmitData == (\d+)"
    rows = re.findall(pattern, fabric.run("ibqueryerrors --counters"))
    assert len(rows) >= 72 + 6 * 36
    return {(lids[int(guid, 16)], int(port)): int(words) for guid, port, words in rows}


class Routing(unittest.TestCase):
    def check_engine(self, engine: str, options: str = "") -> None:
        with managed(SWITCH72, f"-R {engine} {options}") as fabric:
            fabric.await_log(f"{engine} tables configured on all switches")
            route = traced_ports(fabric, fabric.lid("host3"), fabric.lid("host70"))
            self.assertEqual(len(route), 4)
            before = words_sent(fabric)
            fabric.perftest("ib_write_bw -s 1048576 -n 64", "host70", "host3")
            risen = {port: 4 * (words - before[port]) for port, words in words_sent(fabric).items()}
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
        with Fabric("--topology", SMALL_TREE, "--sm", "none") as fabric:
            self.assertIn("State: Initializing", fabric.run("ibstat"))
            settings = "m_key 0x1234\nm_key_protection_level 2\nforce_log_flush TRUE\n"
            (fabric.scratch / "keyed.conf").write_text(settings)
            fabric.start(f"opensm -F keyed.conf -f {fabric.scratch}/host0.log -l 2 -Q", "host0")
            self.assertNotIn("ERR", fabric.await_log("SUBNET UP"))
            lid = fabric.lid("host7")
            self.assertEqual(
                field("LMC", fabric.run(f"smpquery -y 0x1234 portinfo {lid + 3}")), "2"
            )
            self.assertIn(
                "| 0| 1| 2| 3| 4| 5| 6| 7|", fabric.run(f"smpquery -y 0x1234 sl2vl {lid}")
            )
            self.assertIn("failed", fabric.output(f"smpquery -t 50 portinfo {lid}"))
            fabric.await_log("num:256")
            fabric.perftest("ib_send_bw -S 5 -n 100", "host7", "host1")


class Failures(unittest.TestCase):
    def test_a_transfer_survives_pulled_spine_cables(self) -> None:
        with managed(SMALL_TREE) as fabric:
            self.assertIn("[  PASSED  ] 1 test", fabric.run(os.environ["REROUTE_TEST"], "host7"))
            fabric.await_log("num:128")

    def test_the_standby_takes_over_from_a_killed_master(self) -> None:
        with Fabric("--topology", SMALL_TREE, "--sm", "none") as fabric:
            master = fabric.start_opensm("-p 9")
            fabric.await_log("SUBNET UP")
            fabric.start_opensm("-p 1", "host7")
            fabric.await_log("Entering STANDBY state", "host7")
            watcher = fabric.start("stdbuf -oL ibv_asyncwatch", "host2")
            assert watcher.stdout is not None
            self.assertIn("async event FD", watcher.stdout.readline())

            master.kill()
            fabric.await_log("SUBNET UP", "host7")
            self.assertIn(f"sm lid {fabric.lid('host7')} ", fabric.run("sminfo", "host2"))
            self.assertNotIn("IsSM", fabric.run("smpquery -D portinfo 0"))
            fabric.link("down", "host2")
            fabric.link("up", "host2")
            fabric.await_state("Active", "host2")
            watcher.terminate()
            events = watcher.stdout.read()
            for event in ["SM_CHANGE", "CLIENT_REREGISTER", "PORT_ERR", "PORT_ACTIVE"]:
                self.assertIn(f"IBV_EVENT_{event}", events)

    def test_partitions_keep_two_hosts_apart(self) -> None:
        with Fabric("--topology", SMALL_TREE, "--sm", "none") as fabric:
            guid = {
                host: find(r"Port GUID: (\w+)", fabric.run("ibstat", host))
                for host in ["host1", "host2", "host7"]
            }
            (fabric.scratch / "partitions").write_text(
                "Default=0x7fff : ALL=limited, SELF=full ;\n"
                f"Red=0x10, indx0 : {guid['host1']}=full, {guid['host2']}=full ;\n"
                f"Blue=0x20, indx0 : {guid['host7']}=full ;\n"
            )
            fabric.start_opensm("-P partitions")
            fabric.await_log("SUBNET UP")
            table = fabric.run("cat /sys/class/infiniband/uhca0/ports/1/pkeys/0", "host1")
            self.assertEqual(table.strip(), "0x8010")
            fabric.perftest("ib_write_bw -n 20", "host2", "host1")
            # The path query leaves in the default partition, which is not the first in the table.
            fabric.start("rping -s -V -C 2", "host2")
            ping = "rping -c -V -v -C 2 -a 198.19.0.3"
            wait_for("rping", lambda: "ping-1" in fabric.output(ping, "host1"))

            self.assertIn("Failed status 12", fabric.pair("ib_write_bw -u 8", "host7", "host1"))
            leaf = find(r'"leaf3".* lid (\d+)', fabric.run("ibswitches"))
            counted = field("PortXmitConstraintErrors", fabric.run(f"perfquery {leaf} 2"))
            self.assertGreater(int(counted), 0)
            fabric.await_log("num:259")


class Administration(unittest.TestCase):
    def test_osmtest(self) -> None:
        with managed(SMALL_TREE) as fabric:
            for flow in "ca":
                printed = fabric.run(f"osmtest -f {flow} -w 1 -l osmtest.log", "host1")
                self.assertRegex(printed, r"OSMTEST: TEST .* PASS")

    def test_multicast_joined_through_the_sa_is_delivered(self) -> None:
        with managed(SMALL_TREE) as fabric:
            fabric.perftest("ib_send_bw -c UD -g -n 100 -s 512", "host7", "host1")
            counters = {host: fabric.run("perfquery -x", host) for host in ["host7", "host4"]}
            self.assertEqual(field("PortMulticastRcvPkts", counters["host7"]), "100")
            self.assertEqual(field("PortMulticastRcvPkts", counters["host4"]), "0")

    def test_a_second_manager_on_one_port_is_refused(self) -> None:
        with Fabric() as fabric:
            wait_for("the master", lambda: "SMINFO_MASTER" in fabric.output("sminfo"))
            second = fabric.attempt(UHCA, "run", "--explain", "--", "opensm", "-o", "-f", "stdout")
            self.assertIn("another agent on this port serves class", second.stdout)
            self.assertIn("SMINFO_MASTER", fabric.run("sminfo"))


if __name__ == "__main__":
    unittest.main()
