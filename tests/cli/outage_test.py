"""Types the commands of docs/outage.md into one shell, and checks what the page says they print."""

import re
import time
import unittest

from empty_network import enter_empty_network
from harness import PATIENCE, SOURCE, Case, await_line

PAGE = (SOURCE / "docs/outage.md").read_text(encoding="utf-8")
END = "exit status"


def steps():
    for block in re.findall(r"```console\n(.*?)```", PAGE, re.S):
        yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M)


def matches(shown, printed):
    """A line that is only an ellipsis stands for any lines, and any other ellipsis for any text."""
    pattern = re.sub(r"(?m)^\u2026\\\n", r"(?:.*\\n)*", re.escape(shown)).replace("\u2026", ".*")
    return re.fullmatch(pattern, printed)


class Outage(Case):
    def type(self, command):
        print(f"{command}\necho {END} $?", file=self.shell.stdin, flush=True)
        printed = ""
        while not (line := await_line(self.shell)).startswith(END):
            printed += line + "\n"
        return int(line.removeprefix(END)), printed

    def test_the_page(self):
        self.environment["PATH"] = f"{self.command.parent}:{self.environment['PATH']}"
        self.shell = self.start("sh")
        self.assertEqual(len(list(steps())), PAGE.count("\n$ "))
        for command, shown in steps():
            if shown:
                self.await_output(command, shown)
            else:
                status, printed = self.type(command)
                self.assertEqual(status, 0, f"{command}\n{printed}")
        self.assertIn("spine5", (self.home / "spine5.svg").read_text())

    def await_output(self, command, shown):
        """The commands that print something change nothing, so they can wait for OpenSM."""
        deadline = time.monotonic() + PATIENCE
        while not matches(shown, printed := self.type(command)[1]):
            self.assertLess(time.monotonic(), deadline, f"{command} printed:\n{printed}")
            time.sleep(0.1)


if __name__ == "__main__":
    enter_empty_network()
    unittest.main()
