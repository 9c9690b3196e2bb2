"""Stock programs under --strict. Each must succeed with no finding but those in docs/strict.md."""

import os
import sys
import unittest

from harness import SOURCE

sys.path += [str(SOURCE / "tests/daemon"), str(SOURCE / "tests/verbs/stock")]
import pairs_test
import rdma_cm_stock_test


class Strictly:
    """A finding makes `uhca run` exit with 66, which fails the test that this is mixed into."""

    ignored = ""

    def up(self, *options, **manager):
        seed = os.environ.get("UHCA_TEST_SEED", "1")
        return super().up(f"--strict={seed}", "--strict-ignore", self.ignored, *options, **manager)


class Pairs(Strictly, pairs_test.Pairs):
    pass


class Programs(Strictly, rdma_cm_stock_test.Programs):
    pass


class OpenMpi(Strictly, rdma_cm_stock_test.OpenMpi):
    pass


if __name__ == "__main__":
    unittest.main()
