"""Linux's Soft-RoCE, a transport that we did not write, against ours.

The guest has host0's port, and our driver runs on host1.
"""

import os
import unittest

from guest import Guest
from harness import Case, await_line, built, finish

RPING = "rping -V -v -C 10 -S 3000"
IPV4 = ("198.19.0.1", "198.19.0.2")
IPV6 = ("fd75:6863:6100::1", "fd75:6863:6100::2")
SEEDS = range(1, 1 + int(os.environ.get("UHCA_TEST_RXE_SEEDS", "3")))
COUNTERS = "/sys/class/infiniband/{}/ports/1/hw_counters/{}"


class BesideRxe(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.rxe = cls.enterClassContext(Guest())
        cls.rxe.boot("rxe", "--link-layer", "ethernet")
        cls.rxe.run("true")

    def converse(self, addresses, seed, way):
        theirs, ours = addresses
        # Only a time-out makes rxe ask again for a READ's reply, and an emulated guest may stall.
        peer = self.rxe.outside(f"{built('roce_peer')} {ours} {theirs} {seed} 18 {way}")

        def relay(line):
            if line.startswith("@peer"):
                self.rxe.type(await_line(peer, "^@peer"))
                print(line, end="", file=peer.stdin, flush=True)

        command = f"'{built('roce_peer')}' {theirs} {ours} {seed} 14 {way}"
        try:
            printed = self.rxe.run(command, on_line=relay)
        except AssertionError as failure:
            raise AssertionError(f"{failure}\nOur end: {finish(peer, None)}") from None
        self.assertIn("datagrams are right", printed)
        self.assertIn("datagrams are right", finish(peer))

    def rping_both_ways(self, addresses, lossy=False):
        """A client exits after one DREQ. If that may be lost, its server need not end by itself."""
        theirs, ours = addresses
        self.rxe.run(f"rm -f /tmp/rping; stdbuf -oL {RPING} -d -s -a {theirs} >/tmp/rping & pid=$!")
        self.rxe.run("await grep -qs rdma_listen /tmp/rping")
        self.assertIn("rdma-ping-9", finish(self.rxe.outside(f"{RPING} -c -a {theirs}")))
        self.rxe.run("kill $pid; wait" if lossy else "wait $pid")
        self.rxe.run("ip neighbour flush dev roce0")
        server = self.rxe.outside(f"stdbuf -oL {RPING} -d -s -a {ours}")
        await_line(server, "rdma_listen")
        self.assertIn("rdma-ping-9", self.rxe.run(f"{RPING} -c -a {ours}"))
        if lossy:
            server.terminate()
        finish(server, None if lossy else 0)

    def their_count(self, name):
        return int(self.rxe.run("cat " + COUNTERS.format("rxe0", name)))

    def our_count(self, name):
        return int(self.rxe.on("host1", "cat " + COUNTERS.format("uhca0", name)))

    def losses(self):
        """Each port of the guest's cable counts what it should have received."""
        nodes = self.rxe.status()["nodes"]
        near = nodes[0]["ports"][0]
        far = nodes[near["peer"]["node"]]["ports"][near["peer"]["port"] - 1]
        return [port["errors"].get("symbol_error", 0) for port in (near, far)]

    def test_1_the_guest_answers_for_its_host(self):
        self.assertRegex(self.rxe.run("rdma link"), "rxe0/1 state ACTIVE .* netdev roce0")
        for address in (IPV4[1], IPV6[1]):
            self.rxe.run(f"ping -c 1 -w 60 -s 1400 {address}")
        self.assertIn("in a virtual machine", self.rxe.on("host0", "true", 125))

    def test_2_rdma_cm(self):
        for addresses in (IPV4, IPV6):
            self.rping_both_ways(addresses)

    def test_3_every_request_and_datagrams(self):
        for addresses in (IPV4, IPV6):
            self.converse(addresses, 0, "clean")
        self.assertEqual(self.losses(), [0, 0])
        for name in ("rcvd_rnr_err", "send_rnr_err"):
            self.assertGreater(self.their_count(name), 0, name)

    def test_4_the_same_with_loss(self):
        theirs = ("out_of_seq_request", "rcvd_seq_err", "completer_retry_err", "duplicate_request")
        ours = ("out_of_sequence", "packet_seq_err", "implied_nak_seq_err", "duplicate_request")

        def counts():
            return [*map(self.their_count, theirs), *map(self.our_count, ours), *self.losses()]

        before = counts()
        self.addCleanup(self.rxe.uhca, "link", "fault", "host0", "--clear")
        for seed in SEEDS:
            self.rxe.uhca("link", "fault", "host0", "--drop", "1%", "--seed", seed)
            self.converse(IPV6 if seed % 3 == 0 else IPV4, seed, "lossy")
        self.rping_both_ways(IPV4, lossy=True)
        names = (*theirs, *ours, "lost on the way in", "lost on the way out")
        for name, old, new in zip(names, before, counts(), strict=True):
            print(f"{name}: {new - old}")
            self.assertGreater(new, old, name)

    def test_5_the_kernel_has_no_complaint(self):
        self.assertNotRegex(self.rxe.run("dmesg"), "WARNING|BUG|bad ICRC|unexpected")


class Refusals(Case):
    def test_infiniband_and_a_trace(self):
        self.use_own_home()
        vm = ("vm", "--driver", "rxe")
        for option, cause in (
            ("--link-layer=infiniband", "needs Ethernet"),
            ("--trace=x", "no card"),
        ):
            self.assertIn(cause, self.refusal(*vm, option, "--", "true"))
        self.up()
        self.assertIn("this fabric is InfiniBand", self.refusal(*vm, "--", "true"))


if __name__ == "__main__":
    unittest.main()
