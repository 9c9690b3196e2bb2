"""A node's /sys in the runtime directory is current for a reader with no shim, as this test is."""

import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Case, until

DEVICE = "class/infiniband/uhca0"


class LiveTreeTest(Case):
    def device(self, node="host0"):
        return Path(self.uhca("env", "--node", node, "--sysfs").rstrip("\n"), DEVICE)

    def check_first_reads(self):
        self.up()
        device = self.device()
        port = device / "ports/1"
        for count in (12345, 7, 0):
            self.uhca("node", "set", "host0:1", f"symbol_error={count}")
            self.assertEqual((port / "counters/symbol_error").read_text(), f"{count}\n")
        first, second = self.pair()
        for writes in (1, 2):
            self.assertEqual(first.complete("write"), "success")
            self.assertEqual(int((port / "counters/port_xmit_data").read_text()) >> 16, writes)
        self.assertEqual(second.complete("write"), "success")
        self.assertEqual((port / "hw_counters/rx_write_requests").read_text(), "1\n")
        self.uhca("node", "set", "host0", "description=new name")
        self.assertEqual((device / "node_desc").read_text(), "new name\n")
        self.uhca("link", "up", "host0", "--rate", "1xQDR")
        self.assertEqual((port / "rate").read_text(), "10 Gb/sec (1X QDR)\n")

    def test_the_first_read_is_current(self):
        self.check_first_reads()

    def test_as_an_ordinary_user(self):
        self.become_ordinary()
        self.check_first_reads()

    def test_a_node_that_has_run_a_program_needs_no_asking(self):
        self.up()
        self.on("host1", "true")
        self.uhca("node", "set", "host1:1", "link_downed=3")
        counter = self.directory / "node1/sys" / DEVICE / "ports/1/counters/link_downed"
        self.assertEqual(counter.read_text(), "3\n")

    def test_a_tree_that_cannot_be_kept_current_is_not_there(self):
        self.launcher = ("prlimit", "--nofile=512")
        self.up()
        self.on("host1", "true")
        until("the link has gone", lambda: not (self.directory / "node1/sys").exists())
        self.uhca("env", "--node", "host1", "--sysfs")
        self.assertTrue((self.directory / "node1/sys" / DEVICE).exists())

    def test_it_has_the_files_that_the_shim_shows(self):
        self.up()
        listing = "find -L {} -name device -prune -o -type f -printf %P\\n"
        shown = self.on("host0", listing.format(f"/sys/{DEVICE}/")).split()
        self.assertGreater(len(shown), 150)
        device = self.device()
        self.assertCountEqual(self.succeed(*listing.format(device).split()).split(), shown)
        self.assertEqual((device / "device/vendor").read_text(), "0x15b3\n")

    def test_a_program_with_the_shim_meets_no_lease(self):
        self.up()
        self.device()
        # grep -r opens with O_NONBLOCK, which a lease refuses.
        output = self.on("host0", f"grep -r . /sys/{DEVICE}/ports/1/counters")
        self.assertIn("symbol_error:0\n", output)

    def test_many_readers_at_once(self):
        self.up()
        counter = self.device() / "ports/1/counters/symbol_error"
        self.uhca("node", "set", "host0:1", "symbol_error=42")
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(set(pool.map(Path.read_text, [counter] * 400)), {"42\n"})

    def test_when_no_signal_can_be_queued(self):
        self.launcher = ("prlimit", "--sigpending=0")
        self.up()
        counter = self.device() / "ports/1/counters/symbol_error"
        self.uhca("node", "set", "host0:1", "symbol_error=42")
        self.assertEqual(counter.read_text(), "42\n")

    def test_the_daemon_sleeps_between_readers(self):
        self.up()
        self.assertEqual((self.device() / "ports/1/state").read_text(), "4: ACTIVE\n")
        runs = Path(f"/proc/{self.status()['daemon_pid']}/status")

        def is_quiet():
            before = runs.read_text().partition("voluntary")[2]
            time.sleep(0.3)
            return runs.read_text().partition("voluntary")[2] == before

        until("the daemon sleeps", is_quiet)

    def test_few_descriptors_go_to_programs_first(self):
        self.launcher = ("prlimit", "--nofile=256")
        self.up("--topology", "fat-tree:4,2")
        for number in range(4):
            self.assertIn("uhca0", self.on(f"host{number}", "ibv_devices"))
        self.assertEqual((self.device("host0") / "ports/1/lid").read_text(), "0x1\n")
        errors = [
            self.attempt(self.command, "env", "--node", f"host{n}", "--sysfs") for n in (1, 2)
        ]
        self.assertIn("raise `ulimit -Hn`", errors[1][2])
        self.assertIn("uhca0", self.on("host2", "ibv_devices"))


if __name__ == "__main__":
    unittest.main()
