"""IPoIB on the wire, and under a subnet manager that changes its mind."""

import signal
import unittest

from empty_network import enter_empty_network
from harness import find, finish, until
from hosts import Hosts


class Wire(Hosts):
    def decode(self, *fields):
        """Returns the fields of each IPoIB frame. None may be malformed or have a bad checksum."""
        self.uhca("down")
        command = ["tshark", "-r", "fabric.pcap", "-T", "fields", "-Y", "arp or ip or ipv6"]
        command += ["--disable-protocol=gsm_ipa"]  # It would take our TCP port for that.
        command += [f"-o{protocol}.check_checksum:TRUE" for protocol in ("ip", "tcp", "udp")]
        checks = [f"{protocol}.checksum.status" for protocol in ("ip", "tcp", "icmp", "icmpv6")]
        status, output, errors = self.attempt(
            *command, *(f"-e{name}" for name in ("_ws.malformed", *checks, *fields))
        )
        self.assertEqual(status, 0, errors)
        rows = [line.split("\t") for line in output.splitlines()]
        for row in rows:
            self.assertRegex("".join(row[:5]), "^1*$", row)  # Wireshark's 1 is a good checksum.
        return [tuple(row[5:]) for row in rows]

    def test_tshark_decodes_arp_discovery_and_ip(self):
        self.up("--netns", "--capture", "fabric.pcap", sm="opensm")
        self.listen("host1")
        for address in ("198.19.0.2", "fd75:6863:6100::2"):
            self.assertTrue(self.answers_ping("host0", address))
            self.assertEqual(self.ask("host0", address, 300_001), "host1")
        link = self.on("host1", "cat /sys/class/net/ib0/address").strip()
        rows = self.decode("_ws.col.Info", "infiniband.grh.dgid", "tcp.len", "arp.src.hw")
        lines = "\n".join("|".join(row) for row in rows if not row[2])
        for expected in (
            r"Who has 198.19.0.2\? Tell 198.19.0.1\|ff12:401b:ffff::ffff:ffff\|",
            rf"198.19.0.2 is at .*\|\|\|{link.replace(':', '')}",
            r"Solicitation for fd75:6863:6100::2\|ff12:601b:ffff::1:ff00:2\|",
            r"Advertisement fd75:6863:6100::2 \(sol, ovr\)",
            r"Echo \(ping\) reply",
        ):
            self.assertRegex(lines, expected)
        sizes = [int(row[2]) for row in rows if row[2]]
        self.assertGreaterEqual(sum(sizes), 2 * 300_001)
        self.assertEqual(max(sizes), 2044 - 20 - 32)  # IPv4's header, and TCP's with time stamps

    def test_a_static_program_gets_ip(self):
        self.up("--netns")
        self.listen("host1")
        self.assertIn(" 1 packets received", self.on("host0", "busybox ping -c 1 198.19.0.2"))
        self.assertRegex(self.on("host0", "env -i /bin/busybox nc 198.19.0.2 5000"), "^host1 ")

    def test_rdma_cm_asks_by_arp_without_namespaces_too(self):
        self.up("--capture", "fabric.pcap", sm="opensm")
        for address in ("198.19.0.2", "fd75:6863:6100::2"):
            self.rping("host0", address, self.rdma_server("host1", f"-a {address}"))
        lines = "\n".join(row[0] for row in self.decode("_ws.col.Info"))
        self.assertIn("198.19.0.2 is at", lines)
        self.assertIn("Advertisement fd75:6863:6100::2", lines)

    def test_rdma_cm_wakes_no_host_where_nobody_could_tell(self):
        self.up()
        for options, has_qp in (((), False), (("--strict",), True)):
            self.rping("host0", "198.19.0.2", self.rdma_server("host1"), *options)
            address = self.on("host1", "cat /sys/class/net/ib0/address")
            self.assertEqual(not address.startswith("00:00:00:00:"), has_qp)


class OwnManager(Hosts):
    """OpenSM runs on host2, and the traffic is between host0 and host1."""

    def start_opensm(self, partition="ipoib", lids=None, settings=""):
        self.write("settings", settings)
        self.write("partitions", f"Default=0x7fff, {partition} : ALL=full;\n")
        (self.home / "guid2lid").unlink(missing_ok=True)
        if lids:
            lines = (f"0x0002c9030010{port:04x} {lid:#06x} {lid:#06x}\n\n" for port, lid in lids)
            self.write("guid2lid", "".join(lines))
            (self.home / "guid2lid").chmod(0o666)
        self.opensm = self.start_on("host2", "opensm -f opensm.log -P partitions -F settings")
        until("the ports are active", lambda: "Active" in self.on("host1", "ibstat"))

    def replace_opensm(self, *arguments, **options):
        self.opensm.send_signal(signal.SIGKILL)
        finish(self.opensm, None)
        self.start_opensm(*arguments, **options)

    def start_fabric(self, *options):
        self.up("--topology", "fat-tree:4,2", *options, sm="none")

    def lid(self, node):
        return int(find(r"Base lid: (\d+)", self.on(node, "ibstat")))

    def test_ib0_waits_for_a_manager_and_follows_each_new_one(self):
        self.start_fabric("--netns")
        until("ib0 has no carrier", lambda: "NO-CARRIER" in self.interface("host0")["flags"])
        self.start_opensm()
        self.listen("host1")
        self.await_ping("host0", "host1")
        self.assertEqual(self.interface("host0")["mtu"], 2044)

        self.replace_opensm("ipoib, mtu=5, Q_Key=0x5151", lids=[(1, 100), (5, 101)])
        until("the LIDs change", lambda: (self.lid("host0"), self.lid("host1")) == (100, 101))
        until("the MTU follows", lambda: self.interface("host0")["mtu"] == 4092)
        for address in ("198.19.0.2", "fd75:6863:6100::2"):
            self.await_ping("host0", address)
            self.assertEqual(self.ask("host0", address, 100_000), "host1")

    def test_a_neighbour_learns_of_one_port_s_new_lid(self):
        self.start_fabric("--netns")
        self.start_opensm()
        self.await_ping("host0", "host1")
        # The manager's LID stays and it asks nobody to register again, so host0 gets no event.
        self.replace_opensm(lids=[(5, 200)], settings="no_clients_rereg TRUE\n")
        until("the LID changes", lambda: self.lid("host1") == 200)
        self.on("host0", "ping -c 1 -i 0.2 -w 10 host1")  # A neighbour is trusted for longer.

    def test_without_a_broadcast_group_only_kindness_resolves(self):
        self.start_fabric("--netns")
        self.start_opensm("sl=0")
        server = self.rdma_server("host1")
        strict = self.start_on("host0", "rping -c -C 1 -a 198.19.0.2", "--strict")
        self.assertIn("ADDR_ERROR", finish(strict, None))
        self.assertRegex(self.causes(), "cannot join the broadcast group.*the flag `ipoib`")
        self.rping("host0", "198.19.0.2", server)


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
