"""Stock programs on Ethernet. Most of the cases are those of InfiniBand."""

import re
import sys
import unittest

from harness import SOURCE, Case, await_line, finish

sys.path += [str(SOURCE / "tests" / folder) for folder in ("cli", "daemon")]
import mpi_test
import pairs_test
import rdma_cm_stock_test as rdma_cm


class OnEthernet:
    def up(self, *options, sm=None):
        return super().up("--link-layer", "ethernet", *options, sm="none")


class Pairs(OnEthernet, Case):
    check = pairs_test.Pairs.check

    def test_pingpong(self):
        kinds = [f"{each} -g 3" for each in pairs_test.pingpongs() if " -e" not in each]
        gids = [
            f"ibv_{kind}_pingpong -n 5 -c -g {n}" for kind in ("rc", "ud") for n in (0, 1, 2, 5)
        ]
        self.check(kinds + gids, "(?m)iters in|^success$")

    def test_perftest(self):
        programs = ["send_bw -c UD", "send_lat -c XRC", "write_bw -c UC", "read_bw", "atomic_lat"]
        self.check([f"ib_{program} -x 3 -n 20" for program in programs], "198:19:00:01")

    def test_ucx(self):
        self.check(pairs_test.ucx(self.attempt("ucx_perftest", "-h")[1]), "Final:")


class Connections(OnEthernet, rdma_cm.Pairs):
    test_librdmacm_examples = rdma_cm.Programs.test_librdmacm_examples
    test_perftest = rdma_cm.Programs.test_perftest
    test_libfabric = rdma_cm.Programs.test_libfabric
    test_tcp = rdma_cm.Programs.test_tcp_between_the_hosts_addresses

    def setUp(self):
        super().setUp()
        self.up()

    def test_multicast(self):
        receiver = self.start_on("host0", f"stdbuf -oL mckey -m 239.1.2.3 -b {rdma_cm.HOST0}")
        self.assertIn("::ffff:239.1.2.3", await_line(receiver, "joined dgid"))
        self.assertIn("test complete", self.on("host1", "mckey -s -m 239.1.2.3"))
        finish(receiver)


class Hardships(OnEthernet, rdma_cm.Pairs):
    def test_a_bad_cable(self):
        self.up("--topology", "fat-tree:4,2")
        self.both_ends("ibv_rc_pingpong -g 3 -n 1", "host7", "host0")
        faults = ("--drop", 0.02, "--duplicate", 0.02, "--corrupt", 0.02)
        self.uhca("link", "fault", "host0", *faults)
        first, second = (self.puppet(node) for node in ("host0", "host7"))
        self.check_transfers(*self.connect(first, second))
        self.assertRegex(self.uhca("status"), "port_rcv_errors")

    def test_a_connection_outlives_a_spine(self):
        self.up("--topology", "fat-tree:4,2")
        pair = self.connect(*(self.puppet(node) for node in ("host0", "host7")))
        for spine in ("spine0", "spine1"):
            self.uhca("node", "off", spine)
            self.check_transfers(*pair)
            self.uhca("node", "on", spine)

    def test_a_backlog_on_one_cable_does_not_stop_arp_elsewhere(self):
        self.up("--topology", "fat-tree:4,2")
        self.uhca("link", "fault", "host0:1", "--delay", "60s")
        macs = "-B 00:02:c9:10:00:01 -E 00:02:c9:10:00:05"
        self.on("host0", f"timeout 60 raw_ethernet_bw --client -F -n 600 -s 64 {macs}")
        self.both_ends("ibv_rc_pingpong -g 3 -n 1", "host6", "host7")

    def test_strict(self):
        self.up("--strict")
        self.check_transfers(*self.pair())
        self.both_ends("ibv_ud_pingpong -g 3 -n 20 -c", "host1", "host0")
        self.rping(rdma_cm.HOST0)
        self.assertFalse([e for e in self.status()["explanations"] if "misuse" in e["cause"]])

    def up(self, *options):
        return super().up("--mtu", 4200, *options)


class Mistakes(OnEthernet, Case):
    def cause(self, server_options, client_options):
        """Returns what the fabric says of a ping-pong that fails."""
        known = len(self.status()["explanations"])
        server, client = self.serve("host0", f"ibv_rc_pingpong -n 1 {server_options}")
        port = re.search(r"-p \d+", client)[0]
        self.on("host1", f"ibv_rc_pingpong -n 1 {client_options} {port} 127.0.0.1", 1)
        server.kill()
        return "\n".join(each["cause"] for each in self.status()["explanations"][known:])

    def test_each_is_explained(self):
        self.up()
        for server, client, cause in [
            ("", "", "is Ethernet.*needs a GRH.*perftest's -x"),
            ("-g 9", "-g 3", "GID index 9 is empty; for RoCE v2 the port has index 1.*3 for"),
            ("-g 3", "", "the peer's GID is all zeros|needs a GRH"),
            ("-g 3", "-g 5", "only one is IPv4"),
            ("-g 2", "-g 3", "GID index 2 is RoCE v1, and the packets are v2"),
            ("-g 3 -m 4096", "-g 3 -m 4096", "MTU"),
        ]:
            with self.subTest(server=server, client=client):
                self.assertRegex(self.cause(server, client), cause)

    def test_an_address_that_nobody_has(self):
        self.up()
        output = finish(self.start_on("host0", "rping -c -a 198.19.0.9", "--explain"), None)
        self.assertIn("ADDR_ERROR", output)
        self.assertRegex(output, "uhca: .*198.19.0.9")


class Mpi(OnEthernet, mpi_test.MpiCase):
    has_netns = needs_netns_for_hosts = False
    setUpClass = classmethod(mpi_test.OpenMpi.setUpClass.__func__)
    check_job = mpi_test.AnyMpi.check_job
    check_eight_ranks = mpi_test.AnyMpi.check_eight_ranks

    def test_eight_ranks_cross_the_spines(self):
        self.check_eight_ranks()

    def test_a_private_fabric_with_namespaces(self):
        names = self.check_job(2, "--link-layer", "ethernet", "--netns")
        self.assertEqual(names, ["host0", "host1"])


if __name__ == "__main__":
    unittest.main()
