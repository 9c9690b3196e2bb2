"""Stock programs under --strict, where a finding makes `uhca run` fail."""

import os
import re
import sys
import unittest

from harness import SOURCE, Case, built, finish, until

sys.path += [str(SOURCE / "tests" / each) for each in ("cli", "daemon", "verbs/stock")]
import mpi_test
import pairs_test
import rdma_cm_stock_test

# docs/strict.md says why UCX's datagrams can cause this finding.
FOR_UCX = ("--strict-ignore", "changed-buffer")


class Strictly:
    ignored = ()

    def up(self, *options, **manager):
        seed = os.environ.get("UHCA_TEST_SEED", 1)
        return super().up(f"--strict={seed}", *self.ignored, *options, **manager)


class Pairs(Strictly, pairs_test.Pairs):
    def check(self, commands, result):
        # With -a, perftest spends most of a second on each size in measuring the CPU's clock.
        super().check((each.replace(" -a", " -s 300000") for each in commands), result)

    def test_ucx(self):
        self.ignored = FOR_UCX
        super().test_ucx()

    def test_a_send_completes_before_the_peer_answers_it(self):
        self.check(["ib_send_lat -n 2000 -e"], r"(?m)^ 2 +2000 ")

    def test_the_finding_that_the_manual_explains(self):
        put = "env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -t ucp_put_bw -s 100000 -n 200 -w 2"
        server, client = self.up().serve("host1", put)
        said = self.on("host0", client, status=66)
        self.assertEqual(set(re.findall(r"uhca: misuse: ([\w-]+)", said)), {"changed-buffer"})
        finish(server)


class Programs(Strictly, rdma_cm_stock_test.Programs):
    pass


class OpenMpi(Strictly, mpi_test.ByHand):
    ignored = FOR_UCX

    def test_uhca_mpirun_hears_each_rank(self):
        job = ("mpirun", "-np", 2, "--strict", "--", built("misuser"), 0)
        self.assertRegex(self.uhca(*job, status=66), r"uhca: misuse: changed-buffer.*host\d")


class OpenSm(Strictly, Case):
    def test_it_brings_a_fabric_up(self):
        self.up("--topology", "fat-tree:4,2", sm="none")
        opensm = self.start_on("host0", "opensm -f opensm.log")
        until("the port is active", lambda: "State: Active" in self.on("host7", "ibstat"))
        self.assertIn("host7", self.on("host1", "saquery NodeRecord"))
        opensm.terminate()
        self.assertNotIn("uhca:", finish(opensm))


if __name__ == "__main__":
    unittest.main()
