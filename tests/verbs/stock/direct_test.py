"""Stock programs on the direct verbs: UCX's mlx5 transports, and perftest over DC."""

import subprocess
import unittest
from pathlib import Path

from harness import SOURCE, Case

# rc_mlx5 sets its connections up by datagrams.
TRANSPORTS = ("rc_mlx5,ud_mlx5", "ud_mlx5", "dc_mlx5")
SIZES = ("-s 8", "-s 2000", "-s 300000")
UCP_TESTS = [
    *(
        f"{test} {size}"
        for test in ("tag_bw", "ucp_am_bw", "ucp_put_bw", "ucp_get")
        for size in SIZES
    ),
    "tag_lat -s 8",
    "tag_lat -s 8 -E sleep",
    "ucp_am_lat -s 8",
    *(f"{test} -s 8" for test in ("ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap")),
]
# UCP may do an operation by active messages, and these tests of the layer beneath cannot.
UCT_MESSAGES = ["am_lat -D short", "am_bw -D bcopy -s 1000", "am_bw -D zcopy -s 3000"]
UCT_MEMORY = [
    "put_bw -D short",
    "put_bw -D zcopy -s 300000",
    "get -D bcopy",
    "get -D zcopy -s 300000",
    "fadd -s 8",
    "cswap -s 8",
]


class AnyUcx:
    """A subclass has its `prefix`, and the variables for each of the cases that need some."""

    def perftest(self, tests, options="", variables=""):
        """Runs all of the tests in one pair of processes."""
        batch = self.home / "batch"
        batch.write_text("".join(f"test{n} -t {test}\n" for n, test in enumerate(tests)))
        command = f"env {variables} {self.prefix}/bin/ucx_perftest -b {batch} -n 20 -w 2 {options}"
        output = self.both_ends(command, "host1", "host0")
        self.assertEqual(output.count("Final:"), len(tests), output)
        self.assertNotRegex(output, "UCX +(ERROR|WARN)")

    def test_it_offers_the_transports(self):
        self.up()
        output = self.on("host0", f"{self.prefix}/bin/ucx_info -d")
        for transport in ("rc_mlx5", "ud_mlx5", "dc_mlx5"):
            self.assertRegex(output, rf"Transport: {transport}\n.*Device: uhca0:1")
        self.assertNotRegex(output, "UCX +(ERROR|WARN)|failed to open")

    def test_each_protocol_on_each_transport(self):
        self.up()
        for transports in TRANSPORTS:
            with self.subTest(transports):
                self.perftest(UCP_TESTS, variables=f"UCX_TLS={transports}")

    def test_each_operation_of_each_transport(self):
        self.up()
        for transport in ("rc_mlx5", "ud_mlx5", "dc_mlx5"):
            tests = UCT_MESSAGES + (UCT_MEMORY if transport != "ud_mlx5" else [])
            with self.subTest(transport):
                self.perftest(tests, f"-x {transport} -d uhca0:1")

    def test_on_ethernet(self):
        self.up("--link-layer", "ethernet", sm="none")
        for transports in TRANSPORTS:
            with self.subTest(transports):
                self.perftest(
                    UCP_TESTS[1:12:4], variables=f"{self.on_ethernet} UCX_TLS={transports}"
                )

    def test_the_other_ways_to_make_queues(self):
        self.up()
        for way in self.other_ways:
            for transports in ("rc_mlx5,ud_mlx5", "dc_mlx5"):
                with self.subTest(f"{way} {transports}"):
                    self.perftest(UCP_TESTS[9:13], variables=f"{way} UCX_TLS={transports}")


class DebianUcx(AnyUcx, Case):
    prefix = Path("/usr")
    on_ethernet = ""
    # By itself, this version makes its queues through DEVX.
    other_ways = ("UCX_IB_MLX5_DEVX=no", "UCX_IB_MLX5_DEVX_OBJECTS=")

    def test_a_short_receive_queue(self):
        self.up()
        for devx in ("yes", "no"):
            variables = f"UCX_TLS=ud_mlx5 UCX_UD_RX_QUEUE_LEN=256 UCX_IB_MLX5_DEVX={devx}"
            self.perftest(["tag_bw -s 300000"], variables=variables)


class NewestUcx(AnyUcx, Case):
    # A host with no namespace has no route in the kernel's table.
    on_ethernet = "UCX_IB_ROCE_REACHABILITY_MODE=all"
    # This version makes no queues through DEVX on a card that pages on demand. Its strong fence
    # needs a key that only DEVX can make.
    other_ways = (
        "UCX_IB_MLX5_DEVX=no UCX_FENCE_MODE=weak",
        "UCX_IB_MLX5_DEVX_OBJECTS=rcqp,rcsrq,dct,dcsrq,dci,cq",
    )

    @classmethod
    def setUpClass(cls):
        install = [SOURCE / "scripts/conda-prefix", "openmpi5", "openmpi=5", "ucx"]
        cls.prefix = Path(subprocess.check_output(install, text=True, timeout=500).splitlines()[-1])


class Perftest(Case):
    def test_dc(self):
        self.up()
        commands = [
            "ib_send_bw -n 200 -b -q 3",
            "ib_write_bw -n 5 -s 4000000",
            "ib_read_bw --odp -n 20",
        ]
        for operation in ("send", "write", "read", "atomic"):
            commands += [f"ib_{operation}_lat -n 20", f"ib_{operation}_bw -n 200"]
        for command in commands:
            with self.subTest(command):
                self.both_ends(f"{command} -c DC", "host1", "host0")


if __name__ == "__main__":
    unittest.main()
