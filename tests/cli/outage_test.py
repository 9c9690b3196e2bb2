"""Types the commands of docs/outage.md into one shell, and checks what the page says they print."""

import unittest

from empty_network import enter_empty_network
from harness import SOURCE
from pages import Reader, blocks, steps


class Outage(Reader):
    def test_the_page(self):
        self.put_uhca_on_path()
        for block in blocks((SOURCE / "docs/outage.md").read_text(encoding="utf-8")):
            self.follow(steps(block))
        self.assertIn("spine5", (self.home / "spine5.svg").read_text())


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
