"""Runs in a guest, whose kernel has Yama. UHCA_INSTALLED is an installed uhca."""

import os
import unittest
from pathlib import Path

from install_test import Installed


class YamaTest(Installed):
    command = Path(os.environ["UHCA_INSTALLED"])

    def test_an_ordinary_user_needs_no_right_to_trace(self):
        self.check_opensm_and_perftest()
        first, second = self.pair("threaded")
        for puppet in (first, second):
            self.assertRegex(self.client(puppet)["mrs"][0]["backing"], "^copied: ")
        # The restriction holds: the same user cannot open a client's memory.
        refusal = self.attempt("head", "-c0", f"/proc/{first.process.pid}/mem")[2]
        self.assertIn("Permission denied", refusal)
        self.check_transfers(first, second)


if __name__ == "__main__":
    unittest.main()
