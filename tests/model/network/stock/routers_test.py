"""Stock programs cross routers, between subnets that have their own managers."""

import socket
import textwrap
import unittest
from pathlib import Path

from capture_test import dissect
from harness import PATIENCE, Case, await_line, find, finish, free_port, is_listening, until
from subnet import field, lid_of

TWO_SUBNETS = Path(__file__).resolve().parents[1] / "topologies/two-subnets.net"
ADDRESSING = """
import os, signal, subprocess, sys, time
from pyverbs.addr import AH, AHAttr, GID, GlobalRoute
from pyverbs.device import Context
from pyverbs.pd import PD
context = Context(name="uhca0")
domain, lid = PD(context), context.query_port(1).lid
def address():
    AH(domain, attr=AHAttr(gr=GlobalRoute(GID(sys.argv[1])), is_global=1, dlid=1))
subprocess.run(sys.argv[2:], check=True)
"""


class Routed(Case):
    def gid_of(self, node):
        return find(r"GID\[  0\]:\s+([0-9a-f:]+)", self.on(node, "ibv_devinfo -v"))

    def router_lid(self, port, name="r"):
        (router,) = (node for node in self.status()["nodes"] if node["name"] == name)
        return router["ports"][port - 1]["lid"]

    def start_pair(self, command, *options, server_words="", client_words="", nodes="ba"):
        """Starts a server on the first of the nodes, and its client on the second."""
        port = free_port()
        server = self.start_on(nodes[0], f"{command} -p {port} {server_words}", *options)
        until("the server listens", lambda: is_listening(port) or server.poll() is not None)
        return server, self.start_on(
            nodes[1], f"{command} -p {port} {client_words} 127.0.0.1", *options
        )

    def cross(self, command, *options):
        for end in self.start_pair(f"{command} -g 0 -c -n 20", "--routed", *options):
            printed = finish(end)
            self.assertIn("20 iters", printed)
            self.assertNotIn("invalid data", printed)

    def rping(self, server, client, address):
        port = free_port()
        self.start_on(server, f"rping -s -a {address} -p {port} -C 3")
        ping = f"rping -c -a {address} -p {port} -C 3 -V -v"
        until("rping connects", lambda: "rdma-ping-2" in self.on(client, ping, None))


class Crossing(Routed):
    def check_programs(self):
        prefixes = [self.gid_of(node)[:19] for node in "abc"]
        self.assertEqual(prefixes, [f"fec0:0000:0000:000{n}" for n in (1, 2, 2)])
        for program in ("ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"):
            self.cross(program)
        self.cross("ibv_rc_pingpong", "--strict")
        # These two need no help: perftest is told the router's LID, and rdma_cm asks the SA.
        words = {
            "client_words": f"--dlid {self.router_lid(1)}",
            "server_words": f"--dlid {self.router_lid(2)}",
        }
        for end in self.start_pair("ib_read_bw -F -x 0 -n 50", **words):
            find(r"^\s*(65536)\s+50\s", finish(end))
        self.rping("b", "a", "198.19.0.2")

    def test_under_opensm(self):
        self.up("--topology", TWO_SUBNETS, sm="opensm")
        self.check_programs()
        path = self.on("a", f"saquery -p --sgid-to-dgid {self.gid_of('a')}-{self.gid_of('b')}")
        self.assertEqual(int(field("dlid", path)), self.router_lid(1))
        self.assertEqual(field("hop_flow_raw", path), "0xFF")

    def test_under_the_static_manager(self):
        self.up("--topology", TWO_SUBNETS)
        self.check_programs()

    def test_a_hop_limit_of_one_does_not_cross(self):
        """The test plays the server, and gives the router's LID as its own."""
        self.up("--topology", TWO_SUBNETS)
        gid = self.gid_of("b").replace(":", "")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(PATIENCE)
            command = f"ibv_rc_pingpong -g 0 -s 8 -p {listener.getsockname()[1]} 127.0.0.1"
            client = self.start_on("a", command, "--explain")
            with listener.accept()[0] as peer:
                peer.sendall(f"{self.router_lid(1):04x}:000020:000000:{gid}\0".encode())
                printed = finish(client, 1)
        self.assertIn("die at r:1: the hop limit has run out", printed)
        self.assertIn("needs a hop limit above 1, where it has 1", printed)
        counters = self.on("a", f"perfquery {self.router_lid(1)} 1")
        self.assertEqual(field("PortRcvSwitchRelayErrors", counters), "8")

    def test_the_ping_pongs_own_addresses_are_explained(self):
        self.up("--topology", TWO_SUBNETS, sm="opensm")
        cure = f"needs the LID of the router r:1, which is {self.router_lid(1)}.*--routed"
        for program in ("ibv_rc_pingpong", "ibv_ud_pingpong"):
            ends = self.start_pair(f"{program} -g 0", "--explain")
            await_line(ends[1], cure)
            for end in ends:
                end.terminate()
                self.assertNotIn("iters", finish(end, None))

    def test_strict_finds_a_peer_whose_lid_another_subnet_has_too(self):
        self.up("--topology", TWO_SUBNETS, sm="opensm")
        self.assertEqual(lid_of(self, "a"), lid_of(self, "b"))
        for server, client in ("ba", "ac", "bc"):
            words = {"server_words": "-m 512", "client_words": "-m 1024", "nodes": server + client}
            for end in self.start_pair(
                "ibv_rc_pingpong -g 0 -s 8 -n 2", "--routed", "--strict", **words
            ):
                self.assertIn("give both ends the same path_mtu", finish(end, 66))

    def test_with_no_router_the_verb_fails_and_says_so(self):
        self.up("--topology", TWO_SUBNETS)
        self.uhca("node", "off", "r")
        server, client = self.start_pair("ibv_rc_pingpong -g 0", "--routed", "--explain")
        self.assertIn("--routed: no path to a: no router leads to its subnet", finish(server, 1))
        finish(client, 1)

    def test_the_path_may_be_in_any_partition(self):
        """Only the managers' hosts are full members of the default one, and c is neither."""
        (self.home / "partitions.conf").write_text(
            "Default=0x7fff: ALL=limited, SELF=full;\nwork=0x5: ALL=full;\n"
        )
        (self.home / "site.conf").write_text("partition_config_file partitions.conf\n")
        self.up("--topology", TWO_SUBNETS, "--sm-config", "site.conf", sm="opensm")
        command = "ib_write_bw -F -x 0 -n 50 --pkey_index 1"
        for end in self.start_pair(command, "--routed", nodes="ca"):
            find(r"^\s*(65536)\s+50\s", finish(end))

    def ask_for_route(self, script, *failure):
        """Runs a script on c, whose address() leads to a, after the command that breaks things."""
        self.up("--topology", TWO_SUBNETS, sm="opensm")
        (self.home / "ask.py").write_text(ADDRESSING + textwrap.dedent(script))
        command = f"/usr/bin/python3 ask.py {self.gid_of('a')} {self.command} {' '.join(failure)}"
        return self.start_on("c", command, "--routed")

    def test_with_no_active_port_the_verb_finds_no_route(self):
        asking = self.ask_for_route("address()", "link", "down", "c")
        self.assertIn("No route to host", finish(asking, 1))

    def test_the_answer_for_a_killed_child_does_not_reach_its_parent(self):
        script = """
            if os.fork() == 0:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                address()
            os.wait()
            deadline = time.monotonic() + 2.5
            while time.monotonic() < deadline:
                assert context.query_port(1).lid == lid
                time.sleep(0.05)
        """
        finish(self.ask_for_route(script, "node", "off", "b"))

    def test_impact_says_that_it_does_not_follow_routers(self):
        self.up("--topology", TWO_SUBNETS)
        self.assertIn("routers are not followed", self.uhca("impact", "r"))
        self.uhca("link", "remove", "r:2")
        self.assertNotIn("routers", self.uhca("impact", "r"))

    def test_a_second_router_takes_over(self):
        (self.home / "two.net").write_text(
            TWO_SUBNETS.read_text() + 'Rt 2 "spare"\n[1] "west"[4]\n[2] "east"[4]\n'
        )
        self.up("--topology", "two.net", sm="opensm")
        ends = {"a": f"{self.gid_of('a')}-{self.gid_of('b')}"}
        ends["b"] = "-".join(reversed(ends["a"].split("-")))
        self.uhca("node", "off", "r")
        for port, node in enumerate(ends, 1):
            query, wanted = (
                f"saquery -p --sgid-to-dgid {ends[node]}",
                self.router_lid(port, "spare"),
            )
            until(
                "the SA names the spare",
                lambda n=node, q=query, w=wanted: f"dlid{'.' * 20}{w}\n" in self.on(n, q, None),
            )
        self.cross("ibv_rc_pingpong")

    def test_prefixes_count_up_from_the_users_own(self):
        (self.home / "site.conf").write_text("subnet_prefix 0xfd00000000000010\n")
        self.up("--topology", TWO_SUBNETS, "--sm-config", "site.conf", sm="opensm")
        self.assertEqual(self.gid_of("b")[:19], "fd00:0000:0000:0011")
        self.cross("ibv_ud_pingpong")

    def test_an_address_file_may_give_a_port_its_default_prefix(self):
        self.up("--topology", TWO_SUBNETS)
        lines = [f"10.0.0.{n} fe80:{self.gid_of(node)[19:]}\n" for n, node in enumerate("bc", 1)]
        (self.home / "addresses").write_text("".join(lines))
        for manager in ("static", "opensm"):
            self.uhca("down")
            self.up("--topology", TWO_SUBNETS, "--addresses", "addresses", sm=manager)
            self.rping("b", "c", "10.0.0.1")


class Captured(Routed):
    def test_tshark_shows_each_packet_in_both_subnets(self):
        self.up("--topology", TWO_SUBNETS, "--capture", "fabric.pcap", sm="opensm")
        for program in ("ibv_rc_pingpong -s 100", "ibv_ud_pingpong -s 100"):
            self.cross(program)
        hops = [
            (lid_of(self, "a"), self.router_lid(1), 255),
            (self.router_lid(2), lid_of(self, "b"), 254),
        ]
        self.uhca("down")
        names = ("lrh.slid", "lrh.dlid", "grh.hoplmt")
        packets = dissect(
            self.home / "fabric.pcap",
            *names,
            "grh.dgid",
            "bth.opcode",
            "invariant.crc",
            "variant.crc",
        )
        for opcode in ("4", "100"):
            sends = [
                p
                for p in packets
                if p["bth.opcode"] == opcode and p["grh.dgid"].startswith("fec0::2:")
            ]
            self.assertGreaterEqual(len(sends), 40)
            for before, after in zip(sends[::2], sends[1::2], strict=True):
                self.assertEqual([tuple(int(p[n]) for n in names) for p in (before, after)], hops)
                self.assertEqual(before["invariant.crc"], after["invariant.crc"])
            self.assertNotEqual(sends[0]["variant.crc"], sends[1]["variant.crc"])


if __name__ == "__main__":
    unittest.main()
