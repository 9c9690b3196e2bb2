"""A file of sysfs that a program holds open follows its port."""

import unittest

from harness import Case, await_line

PORT = "/sys/class/infiniband/uhca0/ports/1"
WATCHER = """
import os, sys
held = os.open(sys.argv[1], os.O_RDONLY)
for _ in sys.stdin:
    print(os.pread(held, 99, 0).decode(), end="", flush=True)
"""


class HeldFilesTest(Case):
    def check_state(self, directory, path):
        self.up()
        script = 'cd "$0" && exec /usr/bin/python3 -c "$1" "$2"'
        words = ("sh", "-c", script, directory, WATCHER, path)
        watcher = self.start(self.command, "run", "--", *words)
        print(file=watcher.stdin, flush=True)
        self.assertEqual(await_line(watcher), "4: ACTIVE")
        self.uhca("link", "down", "host0:1")
        print(file=watcher.stdin, flush=True)
        self.assertEqual(await_line(watcher), "1: DOWN")

    def test_by_an_absolute_path(self):
        self.check_state("/", f"{PORT}/state")

    def test_in_a_program_that_starts_in_the_directory(self):
        self.check_state(PORT, "state")

    def test_where_a_link_leads_to_the_fabric(self):
        (self.home / "link").symlink_to(".")
        self.environment["UHCA_FABRIC"] = str(self.home / "link/fabric")
        self.check_state("/", f"{PORT}/state")


if __name__ == "__main__":
    unittest.main()
