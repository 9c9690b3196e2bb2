"""--netns: each host has a network, a name and ports of its own."""

import ipaddress
import json
import re
import unittest

from empty_network import enter_empty_network
from harness import ORDINARY, STATIC, User, await_line, finish, until
from hosts import TWO_RAILS, Hosts

MEBIBYTE = 1 << 20


class Cluster(Hosts):
    """host0 and host1 are on one leaf, and host2 is beyond the spines."""

    def setUp(self):
        super().setUp()
        self.up("--netns", "--topology", "fat-tree:4,2", sm="opensm")

    def spine_bytes(self):
        spines = [node for node in self.status()["nodes"] if node["name"].startswith("spine")]
        return sum(port["sent_bytes"] for node in spines for port in node["ports"])

    def test_two_hosts_serve_one_port_and_a_third_reaches_each_by_name(self):
        servers = {}
        for name in ("host0", "host1"):
            self.listen(name)
            servers[name] = self.rdma_server(name)
        for name, server in servers.items():
            self.assertEqual(self.ask("host2", name), name)
            self.rping("host2", name, server, "--strict")
        self.assertEqual(self.ask("host2", "localhost"), "ECONNREFUSED")

    def test_ping_and_iperf3_cross_the_spines(self):
        for version, address in (("-4", "198.19.0.1"), ("-6", "fd75:6863:6100::1")):
            self.assertRegex(self.on("host2", f"ping {version} -n -c 1 host0"), f"from {address}:")
            self.on("host2", f"ping {version} -c 1 -s 30000 host0")
            server = self.start_on("host0", "iperf3 --server --one-off --forceflush")
            await_line(server, "listening")
            before = self.spine_bytes()
            report = json.loads(self.on("host2", f"iperf3 {version} -J -n 32M -c host0"))
            finish(server)
            received = report["end"]["sum_received"]["bytes"]
            self.assertGreater(received, 16 * MEBIBYTE)
            self.assertGreater(self.spine_bytes() - before, received)

    def test_a_pulled_cable_cuts_tcp_until_it_is_back(self):
        self.listen("host1")
        self.assertEqual(self.ask("host2", "host1"), "host1")
        self.uhca("link", "down", "host1")
        asking = self.start_on("host2", f"{self.sockets} ask host1 {MEBIBYTE}")
        self.assertFalse(self.answers_ping("host2", "host1", wait=1))
        self.assertIsNone(asking.poll())
        until("the carrier goes", lambda: "NO-CARRIER" in self.interface("host1")["flags"])
        self.assertEqual(self.on("host1", "cat /sys/class/net/ib0/operstate"), "down\n")
        self.uhca("link", "up", "host1")
        self.assertEqual(finish(asking), "host1\n")

    def test_every_byte_arrives_over_a_bad_cable(self):
        self.listen("host0")
        self.assertEqual(self.ask("host2", "host0", 64 * MEBIBYTE), "host0")
        self.uhca("link", "fault", "host0", "--drop", "0.01", "--duplicate", "0.01")
        for address in ("198.19.0.1", "fd75:6863:6100::1"):
            self.assertEqual(self.ask("host2", address, 4 * MEBIBYTE), "host0")

    def test_groups_and_broadcasts_reach_their_members(self):
        for address, mgid in {
            "239.1.2.3": "ff12:401b:ffff::f01:203",
            "ff05::1234": "ff12:601b:ffff::1234",
            "198.19.255.255": "ff12:401b:ffff::ffff:ffff",
        }.items():
            members = [self.listen(node, f"listen {address}") for node in ("host1", "host7")]
            sender = self.start_on("host2", f"{self.sockets} shout {address} 5000")
            self.assertEqual([await_line(member) for member in members], ["5000"] * 2)
            self.assertEqual(self.members(mgid) & {"host1", "host7"}, {"host1", "host7"})
            sender.kill()
            for member in members:
                finish(member)
        until("they leave", lambda: self.members("ff12:401b:ffff::f01:203") <= {"host2"})
        until("they leave", lambda: self.members("ff12:601b:ffff::1234") <= {"host2"})

    def members(self, mgid):
        """The SA shows who is a member only to those who know its key."""
        output = self.on("host0", f"saquery --smkey 1 MCMR --mgid {mgid}")
        gids = map(ipaddress.IPv6Address, re.findall(r"PortGid\.*(\S+)", output))
        guids = {f"{int(gid) % 2**64 - 1:#018x}" for gid in gids}  # A port's follows its node's.
        return {node["name"] for node in self.status()["nodes"] if node["guid"] in guids}


class OneSwitch(Hosts):
    def setUp(self):
        super().setUp()
        self.up("--netns", "--topology", self.write("rails", TWO_RAILS))

    def test_a_host_has_its_name_its_user_and_no_other_network(self):
        self.assertEqual(self.on("host2", "hostname"), "host2\n")
        self.assertEqual(self.on("host2", "id -u"), self.succeed("id", "-u"))
        self.assertEqual(self.on("host2", "pwd"), f"{self.home}\n")
        self.assertEqual(self.on("host2", "ls /sys/class/net").split(), ["ib0", "lo"])
        self.assertEqual(self.on("host2", "ls /sys/class/net/ib0/device/infiniband"), "uhca0\n")
        self.assertEqual(self.on("host2", "ip -brief link").count("\n"), 2)
        self.assertIn("unreachable", self.on("host2", "ip route get 192.0.2.1", 2))
        self.assertNotIn("host2", self.succeed("cat", "/etc/hosts"))

    def test_a_run_inside_a_run_changes_hosts(self):
        inner = (self.command, "run", "--node", "host1", "--")
        self.assertEqual(self.uhca("run", "--", *inner, "hostname"), "host1\n")
        self.assertIn("198.19.0.2/16", self.uhca("run", "--", *inner, "ip", "address"))
        self.assertEqual(
            self.uhca("run", "--netns", "--node", "host2", "--", "hostname"), "host2\n"
        )

    def test_root_joins_as_itself(self):
        words = ("run", "--node", "host1", "--", "sh", "-c", "hostname; id -u")
        self.assertEqual(self.uhca(*words, user=User(0)).split(), ["host1", "0"])

    def test_verbs_work_between_the_hosts(self):
        self.check_transfers(*self.pair("threaded"))

    def test_an_idle_host_refuses_and_an_absent_one_is_unreachable(self):
        self.assertEqual(self.ask("host0", "host2"), "ECONNREFUSED")
        absent = [
            self.start_on("host0", f"{self.sockets} ask {address}")
            for address in ("198.19.0.9", "fd75:6863:6100::9")
        ]
        self.assertEqual([finish(each, 1) for each in absent], ["EHOSTUNREACH\n"] * 2)

    def test_a_second_port_has_ib1(self):
        self.listen("host1")
        addresses = [each["local"] for each in self.interface("host1", "ib1")["addr_info"]]
        self.assertEqual(addresses[:2], ["198.18.0.2", "fd75:6863:6100:1::2"])
        self.assertEqual(self.status()["nodes"][2]["ports"][1]["addresses"], addresses[:2])
        self.assertEqual(self.on("host1", "cat /sys/class/net/ib1/dev_port"), "1\n")
        self.uhca("link", "down", "host0:1", "host1:1")
        self.assertEqual(self.ask("host0", "host1-ib1"), "host1")
        self.rping("host0", "host1-ib1", self.rdma_server("host1", "-a host1-ib1"), "--strict")
        self.assertFalse(self.answers_ping("host0", "host1", wait=1))

    def test_arp_and_rdma_cm_follow_the_kernel_s_addresses(self):
        self.on("host0", "ip address add 10.1.0.1/24 dev ib0")
        self.on("host2", "ip address add 10.1.0.3/24 dev ib0")
        self.rping("host0", "10.1.0.3", self.rdma_server("host2", "-a 10.1.0.3"))
        self.assertTrue(self.answers_ping("host0", "10.1.0.3"))
        self.on("host2", "ip address del 10.1.0.3/24 dev ib0")
        self.assertIn("Cannot assign", self.on("host2", "rping -s -a 10.1.0.3", None))

    def test_a_route_may_have_a_gateway(self):
        self.on("host2", "ip address add 10.2.0.1/32 dev lo")
        self.on("host0", "ip route add 10.2.0.0/24 via 198.19.0.3")
        self.assertTrue(self.answers_ping("host0", "10.2.0.1"))
        self.assertFalse(self.answers_ping("host0", "198.19.9.9", wait=0.1))
        self.on("host2", "ip address add 198.19.9.9/32 dev lo")
        self.on("host0", "ip route add 198.19.9.9/32 via 198.19.0.3")
        self.assertTrue(self.answers_ping("host0", "198.19.9.9"))

    def test_rdma_cm_follows_a_route_to_the_link(self):
        self.on("host2", "ip address add 10.1.0.3/24 dev ib0")
        self.on("host0", "ip route add 10.1.0.0/24 dev ib0")
        self.rping("host0", "10.1.0.3", self.rdma_server("host2", "-a 10.1.0.3"))

    def test_ib0_keeps_its_addresses_through_down_and_up(self):
        def addresses():
            return {each["local"] for each in self.interface("host2")["addr_info"]}

        before = addresses()
        self.on("host2", "ip link set ib0 down mtu 1500")
        self.assertEqual(self.on("host2", "cat /sys/class/net/ib0/mtu"), "1500\n")
        self.on("host2", "ip link set ib0 up")
        self.assertEqual(addresses(), before)
        self.await_ping("host0", "fd75:6863:6100::3")

    def test_an_idle_host_answers_at_its_link_local_address(self):
        port_guid = int(self.status()["nodes"][3]["guid"], 16) + 1
        address = ipaddress.IPv6Address(0xFE80 << 112 | port_guid ^ 2 << 56)
        self.assertTrue(self.answers_ping("host0", f"{address}%ib0"))

    def test_an_mtu_that_the_group_does_not_allow_is_explained(self):
        self.await_ping("host0", "host2")
        self.assertEqual(self.interface("host0")["mtu"], 4092)
        self.on("host0", "ip link set ib0 mtu 9000")
        self.on("host0", "ping -c 1 -W 0.1 -s 8000 host2", 1)
        self.assertIn("set the interface's MTU to 4092", self.causes())

    def test_the_fabric_outlives_a_deleted_interface(self):
        self.on("host1", "ip link delete ib0")
        self.assertTrue(self.answers_ping("host0", "host2"))
        stat = f"/proc/{self.status()['daemon_pid']}/stat"
        until("the daemon sleeps", lambda: self.succeed("cat", stat).split()[2] == "S")

    def test_variables_alone_give_the_illusion_and_say_so(self):
        status, output, errors = self.attempt(self.command, "env")
        self.assertEqual(status, 0)
        self.assertNotIn("NETNS", output)
        self.assertIn("will not cross the fabric", errors)


class Starting(Hosts):
    def test_the_first_packet_of_a_private_fabric_arrives(self):
        """Many start at once, which keeps the kernel's workers from finishing each address."""
        for options in ((), STATIC, STATIC):
            pings = [
                self.start(self.command, "run", "--netns", *options, "--", "ping", "-c1", address)
                for address in ("198.19.0.2", "fd75:6863:6100::2", "fe80::202:c903:10:5%ib0") * 6
            ]
            for ping in pings:
                finish(ping)
        self.assertEqual(list(self.home.glob("uhca-run-*")), [])

    def test_without_the_option_nothing_changes(self):
        words = ("sh", "-c", "hostname; readlink /proc/self/ns/*")
        self.assertEqual(self.uhca("run", *STATIC, "--", *words), self.succeed(*words))

    def test_names_come_from_descriptions(self):
        names = {
            "node7 mlx5_0": "node7",
            "twin HCA-1": "twin-HCA-1",
            "twin HCA-2": "twin-HCA-2",
            "localhost HCA-1": "localhost-HCA-1",
            "1234": "host-5",
            "a#b;$(c)": "a-b-c",
        }
        text = 'Switch 8 "edge"\n' + "".join(f'[{n}] "{x}"[1]\n' for n, x in enumerate(names, 1))
        text += "".join(f'\nHca 1 "{name}"\n' for name in names)
        self.up("--netns", "--topology", self.write("names", text))
        for number, (description, name) in enumerate(names.items(), 1):
            self.assertEqual(self.uhca("run", "--node", description, "--", "hostname"), f"{name}\n")
            self.assertIn(f"198.19.0.{number} ", self.uhca("run", "--", "getent", "ahosts", name))

    def test_listed_addresses_are_the_interface_s(self):
        lines = "10.0.0.1 fe80::2:c903:10:1\n10.0.0.2/8 fe80::2:c903:10:5\n"
        self.up("--netns", "--addresses", self.write("addresses", lines))
        self.assertIn("10.0.0.2/8", self.on("host1", "ip address"))
        self.assertTrue(self.answers_ping("host0", "10.0.0.2"))

    def test_names_resolve_whatever_the_machine_would_ask(self):
        switches = self.write("switches", "passwd: files\nhosts: dns\n")
        script = f'mount --bind {switches} /etc/nsswitch.conf && exec "$@"'
        self.launcher = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh")
        words = ("run", "--netns", *STATIC, "--", "getent", "ahosts", "host1")
        self.assertIn("198.19.0.2", self.uhca(*words))

    def test_a_failed_card_loses_its_carrier(self):
        self.up("--netns", "--quirks", "crash=ALLOC_XRCD")
        self.await_ping("host1", "host0")
        self.on("host1", "timeout 10 ibv_xsrq_pingpong", None)
        until("the carrier goes", lambda: "NO-CARRIER" in self.interface("host1")["flags"])

    def test_ipv6_leaves_the_subnet_its_multicast_lids(self):
        self.up("--netns", "--topology", "fat-tree:6,2", sm="opensm")
        for number in range(2, 19):
            self.await_ping("host0", f"fd75:6863:6100::{number:x}")
        lids = re.findall(r"Mlid\.*(\w+)", self.on("host0", "saquery -g"))
        self.assertLess(len(set(lids)), 10)

    def test_a_want_of_descriptors_is_named(self):
        self.launcher = ("prlimit", "--nofile=100")
        self.up("--netns", "--topology", "fat-tree:6,2")
        for number in range(18):
            words = ("run", "--node", f"host{number}", "--", "true")
            status, _, errors = self.attempt(self.command, *words)
            if status != 0:
                break
        self.assertIn("raise `ulimit -Hn`", errors)

    def test_a_limit_on_namespaces_is_named(self):
        script = 'echo 0 | tee /proc/sys/user/max_net_namespaces >/dev/null && exec "$@"'
        self.launcher = ("unshare", "--map-root-user", "sh", "-c", script, "sh")
        for words in (("run", "--netns", "--", "true"), ("up", "--netns")):
            self.assertIn("user.max_net_namespaces", self.refusal(*words))
        self.assertFalse(self.directory.exists())

    def test_a_member_of_the_group_cannot_enter(self):
        self.up("--netns", "--group", ORDINARY.uid)
        errors = self.refusal("run", "--", "true", user=User(61002, (ORDINARY.uid,)))
        self.assertIn("only root and the fabric's owner", errors)


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
