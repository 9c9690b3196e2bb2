"""Hosts that forward IP between subnets, fabrics and Ethernet, set up as docs/gateways.md says."""

import os
import re
import unittest

from empty_network import enter_empty_network
from harness import SOURCE, User, await_line, find, finish, until
from hosts import Hosts

PAGE = (SOURCE / "docs/gateways.md").read_text(encoding="utf-8")
STREAM = 8 << 20  # bytes
A, B = "198.19.0.1", "198.19.0.3"
A6, B6 = "fd75:6863:6100::1", "fd75:6863:6100::3"

# From a to b the way is through g, and then through h or k.
THREE_SUBNETS = """
    Switch 4 "s1"
    [1] "a"[1]
    [2] "g"[1]

    Switch 4 "s2"
    [1] "g"[2]
    [2] "h"[1]
    [3] "k"[2]

    Switch 4 "s3"
    [1] "h"[2]
    [2] "k"[1]
    [3] "b"[1]

    Hca 1 "a"
    Hca 2 "g"
    Hca 1 "b"
    Hca 2 "h"
    Hca 2 "k"
"""


def blocks(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w*\n(.*?)^```", section, re.S | re.M)


TWO_SUBNETS = blocks("Between two subnets")[0]


class Gateways(Hosts):
    def setUp(self):
        super().setUp()
        self.environment["PATH"] = f"{self.command.parent}:{self.environment['PATH']}"

    def start_script(self, node, script):
        return self.start(self.command, "run", "--node", node, "--", "sh", "-ec", script)

    def script(self, node, script):
        return finish(self.start_script(node, script))

    def reporter(self, node, ping, complaint):
        """Returns the address from which the complaint about a ping comes."""
        return find(rf"From (\S+) .*{complaint}", self.on(node, f"ping -n -c 1 {ping}", 1))


class Recipes(Gateways):
    def test_between_two_subnets(self):
        _, by_default, by_hand = blocks("Between two subnets")
        self.write("two.net", TWO_SUBNETS)
        printed = self.succeed("sh", "-ec", by_default)
        self.assertEqual(printed.count("ttl=63"), 2, printed)
        self.assertIn(f"{B} via 198.19.0.2", printed)
        self.assertNotIn("do not reach", printed)
        self.on("g", "sysctl net.ipv4.ip_forward=0")
        self.assertFalse(self.answers_ping("a", B, wait=0.2))
        self.succeed("sh", "-ec", by_hand)
        self.listen("a")
        self.listen("b")
        for address in (B, B6, "10.2.0.2"):
            self.assertEqual(self.ask("a", address, STREAM), "b")
        for address in (A, A6):
            self.assertEqual(self.ask("b", address, STREAM), "a")

    def test_between_two_fabrics(self):
        self.up("--netns", sm="opensm")
        east = ("env", f"UHCA_FABRIC={self.home}/east", self.command)
        self.cleanup.callback(self.attempt, *east, "down")
        self.script("host0", *blocks("Between two fabrics"))

        def start_in_east(node, command):
            return self.start(*east, "run", "--node", node, "--", *command.split())

        finish(start_in_east("host1", "hostname far"))
        await_line(start_in_east("host1", f"{self.sockets} serve"), "ready")
        self.listen("host1")
        for there, here in (("10.2.0.2", "10.1.0.2"), ("fd02::2", "fd01::2")):
            self.assertEqual(self.ask("host1", there, STREAM), "far")
            asking = start_in_east("host1", f"{self.sockets} ask {here} {STREAM}")
            self.assertEqual(finish(asking), "host1\n")

        self.assertEqual(self.on("host0", "cat /sys/class/net/ib1/mtu"), "2044\n")
        finish(start_in_east("host0", "test -e /sys/class/net/ib0"), 1)
        self.succeed(*east, "link", "down", "host0")
        until("the carrier goes", lambda: "NO-CARRIER" in self.interface("host0", "ib1")["flags"])
        self.succeed(*east, "link", "up", "host0")
        self.await_ping("host1", "10.2.0.2")
        self.succeed(*east, "down")
        until("the interface goes", lambda: "ib1" not in self.on("host0", "ip link"))

    def test_to_ethernet(self):
        self.up("--netns")
        self.listen("host1")
        plain = "nsenter --net=lan env -u LD_PRELOAD"
        gateway = self.start_script(
            "host0",
            f"""{blocks("To Ethernet")[0]}
            for address in 198.19.0.2 fd75:6863:6100::2; do
                echo answered by $({plain} {self.sockets} ask $address {STREAM})
            done
            exec {plain} {self.sockets} serve""",
        )
        for _ in range(2):
            self.assertEqual(await_line(gateway, "answered by"), "answered by host1")
        await_line(gateway, "ready")
        for address in ("192.0.2.2", "2001:db8::2"):
            self.assertEqual(self.ask("host1", address, STREAM), "host0")
            self.reporter("host1", f"-M do -s 3000 {address}", "mtu ?= ?1500")
            self.on("host1", f"ping -c 1 -s 9000 {address}")
        self.assertEqual(self.on("host0", "cat /sys/class/net/eth0/type"), "1\n")
        self.assertEqual(self.interface("host0", "eth0")["link_type"], "ether")


class RecipesAsRoot(Recipes):
    is_ordinary = False


class Moving(Gateways):
    def setUp(self):
        super().setUp()
        self.up("--netns")

    def pid_on(self, node):
        return await_line(self.start_script(node, "echo $$; exec cat"))

    def test_root_moves_an_interface_of_the_machine_in(self):
        # The machine is this test's own empty network.
        self.listen("host1")
        self.on("host1", "ip route add default via 198.19.0.1")
        self.assertIn("unreachable", self.on("host0", "ip route get 192.0.2.2", 2))
        outside = f"""ip link add near type veth peer name eth0
            ip link set eth0 netns {self.pid_on("host0")}
            ip address add 192.0.2.2/24 dev near; ip link set near up
            ip route add 198.19.0.0/16 via 192.0.2.1"""
        finish(self.start("sh", "-ec", outside, user=User(0)))
        self.script("host0", "ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up")
        self.on("host0", "sysctl net.ipv4.ip_forward=1")
        answer = self.succeed(*self.sockets.split(), "ask", "198.19.0.2", STREAM)
        self.assertEqual(answer, "host1\n")

    def test_an_interface_moves_away_and_back_and_is_renamed(self):
        def listed():
            return self.on("host0", "ls /sys/class/infiniband/uhca0/device/net").split()

        self.script(
            "host0",
            """touch box; unshare --net=box ip link set lo up; ip link set ib0 netns ./box
            nsenter --net=box sh -ec "ip address add 198.19.7.7/16 dev ib0; ip link set ib0 up
                ping -c 1 host1; ip link set ib0 netns $$ name fast"
            ip address add 198.19.8.8/16 dev fast; ip link set fast up; ping -c 1 host1""",
        )
        self.assertEqual(listed(), ["fast"])
        self.on("host0", "ip link set fast down name ib0")
        until("sysfs has the new name", lambda: listed() == ["ib0"])
        self.assertEqual(self.on("host0", "cat /sys/class/net/ib0/mode"), "datagram\n")

    def test_a_move_beyond_the_daemon_s_rights_is_explained(self):
        words = ("ip", "link", "set", "ib0", "netns", os.getpid(), "name", "stray")
        self.uhca("run", "--", *words, user=User(0))
        until("it is explained", lambda: "the interface has moved" in self.causes())
        finish(self.start("ip", "link", "delete", "stray", user=User(0)))


class TwoSubnets(Gateways):
    def setUp(self):
        super().setUp()
        self.up("--netns", "--topology", self.write("two.net", TWO_SUBNETS))

    def test_every_address_answers_through_strict_filters(self):
        self.assertTrue(self.answers_ping("b", A6))
        for node in "agb":
            self.on(node, "sysctl net.ipv4.conf.all.rp_filter=1")
        for node in "agb":
            self.script(node, "for to in a g g-ib1 b; do ping -4 -c 1 $to; ping -6 -c 1 $to; done")

    def test_the_gateway_reports_from_the_address_that_faces_the_sender(self):
        self.on("g", "sysctl net.ipv4.conf.all.rp_filter=1")
        self.uhca("node", "off", "b")
        pings = {
            "198.19.0.2": self.start_on("a", f"ping -n -c 1 {B}"),
            "fd75:6863:6100::2": self.start_on("a", f"ping -n -c 1 {B6}"),
            A: self.start_on("a", "ping -n -c 1 198.19.0.9"),
        }
        for reporter, ping in pings.items():
            self.assertRegex(finish(ping, 1), f"From {reporter} .*nreachable")
        self.uhca("node", "on", "b")
        self.await_ping("b", A)
        self.assertEqual(self.reporter("b", f"-t 1 {A}", "exceeded"), "198.18.0.2")
        self.assertEqual(self.reporter("b", f"-t 1 {A6}", "exceeded"), "fd75:6863:6100:1::2")

    def test_streams_and_fragments_pass_a_smaller_mtu(self):
        self.listen("b")
        for mtu in (2044, 1500):
            self.await_ping("a", B)
            self.on("g", f"ip link set ib1 mtu {mtu}")
            self.on("a", f"ping -c 1 -M dont -s 20000 {B}")
            for address in (B, B6):
                self.assertEqual(self.ask("a", address, STREAM), "b")
                self.assertIn(f"mtu {mtu}", self.on("a", f"ip route get {address}"))
                self.on("a", f"ping -c 1 -s 20000 {address}")

    def test_the_way_returns_with_the_gateway(self):
        self.listen("b")
        self.assertEqual(self.ask("a", B), "b")
        self.uhca("link", "down", "g:2")
        until("the carrier goes", lambda: "NO-CARRIER" in self.interface("g", "ib1")["flags"])
        asking = [self.start_on("a", f"{self.sockets} ask {address}") for address in (B, B6)]
        self.assertEqual([finish(each, 1) for each in asking], ["EHOSTUNREACH\n"] * 2)
        for mend in (
            lambda: self.uhca("link", "up", "g:2"),
            lambda: self.uhca("node", "reboot", "g"),
            lambda: self.script("g", "ip link set ib1 down; ip link set ib1 up"),
        ):
            mend()
            for address in (B, B6):
                self.await_ping("a", address)
        self.assertIn("via 198.19.0.2", self.on("a", f"ip route get {B}"))

    def test_rdma_cm_reaches_the_gateway_and_nothing_beyond(self):
        self.rping("g", "b", self.rdma_server("b"), "--strict")
        self.rping("b", "g-ib1", self.rdma_server("g"), "--strict")
        for words in (f"-a {B}", f"-a {B6}", f"-I {A} -a {B}"):
            printed = finish(self.start_on("a", f"rping -c {words}", "--explain"), None)
            self.assertIn("rdma_resolve_addr: Cannot assign requested address", printed)
            self.assertRegex(printed, r"is beyond the IP gateway \S+[.:]2,")


class Layouts(Gateways):
    def test_the_next_hop_follows_rules_and_routes(self):
        self.up("--netns", "--topology", self.write("three.net", THREE_SUBNETS))
        self.listen("b")
        self.assertEqual(self.ask("a", "b", STREAM), "b")
        for version, a, b, h, k in (
            ("-4", A, B, "198.19.0.4", "198.18.0.5"),
            ("-6", A6, B6, "fd75:6863:6100::4", "fd75:6863:6100:1::5"),
        ):
            for change, second_hop in (
                (f"route add {b} via {k} table 7", h),
                (f"rule add from {a} table 7", k),
                ("rule delete table 7", h),
                ("rule add iif ib0 table 7", k),
                (f"route replace {b} via {h} table 7", h),
            ):
                self.on("g", f"ip {version} {change}")
                self.assertEqual(self.reporter("a", f"-t 2 {b}", "exceeded"), second_hop, change)
        self.on("g", f"ip route replace {B} via inet6 fd75:6863:6100:1::5 dev ib1 table 7")
        self.assertEqual(self.reporter("a", f"-t 2 {B}", "exceeded"), "198.18.0.5")

    def test_a_multipath_route_uses_both_gateways(self):
        self.up("--netns", "--topology", self.write("three.net", THREE_SUBNETS))
        self.on("g", "ip route add 10.0.0.0/8 nexthop via 198.19.0.4 nexthop via 198.18.0.5")
        for node in "hk":
            self.on(node, f"ip route add 10.0.0.0/8 via {B}")
            self.on(node, "sysctl net.ipv4.icmp_ratemask=0")
        self.on("a", "ip route add 10.0.0.0/8 via 198.19.0.2")
        printed = self.script("a", "for n in $(seq 32); do ping -n -c 1 -t 2 10.0.0.$n || :; done")
        self.assertEqual(set(re.findall(r"From (\S+)", printed)), {"198.19.0.4", "198.18.0.5"})

    def test_rails_and_routers_make_no_gateway(self):
        two_ports = TWO_SUBNETS.replace("Hca 1", "Hca 2").replace('[1] "b"[1]', '[1] "b"[2]')
        rails = two_ports.replace('"s1"', '"s1"\n[3] "b"[1]').replace('"s2"', '"s2"\n[3] "a"[2]')
        for topology in (rails, TWO_SUBNETS.replace('Hca 2 "g"', 'Rt 2 "g"')):
            self.up("--netns", "--topology", self.write("topology", topology))
            for node in "ab":
                self.assertEqual(self.on(node, "ip route show table all proto static"), "")
                self.assertEqual(self.on(node, "sysctl -n net.ipv4.ip_forward"), "0\n")
            self.uhca("down")

    def test_a_gateway_that_may_not_forward_says_so(self):
        script = 'mount --bind -o ro /proc/sys /proc/sys && exec "$@"'
        self.launcher = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh")
        options = ("--netns", "--explain", "--topology", self.write("two.net", TWO_SUBNETS))
        printed = self.uhca("run", *options, "--", "ping", "-c", "1", "g")
        self.assertIn("/proc/sys is read-only", printed)


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
