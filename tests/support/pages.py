"""Reads the examples of the README and the docs, and types them into a shell as a reader would."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from harness import PATIENCE, Case, await_line

FENCED = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.M)
END = "exit status"


class Block(NamedTuple):
    language: str
    text: str


class Step(NamedTuple):
    command: str
    shown: str = ""  # This is what the page says that the command prints.

    @property
    def words(self) -> str:
        """The command without its comment."""
        return self.command.partition(" #")[0].strip()


def prose(page: str) -> str:
    return FENCED.sub("", page)


def blocks(page: str) -> list[Block]:
    if other := re.search(r"^ *(```|~~~).*|\n\n( {4}|\t).*|<pre\b.*", prose(page), re.M):
        raise ValueError(f"this is code, but not between two lines of ```: {other[0].strip()}")
    return [Block(*found) for found in FENCED.findall(page)]


def steps(block: Block) -> list[Step]:
    """An `sh` block has a command on each line. A `console` block has one after each prompt."""
    if block.language == "sh":
        return [Step(line) for line in block.text.splitlines() if line]
    if block.language == "console" and block.text.startswith("$ "):
        parts = re.split(r"(?m)^\$ ", block.text)[1:]
        return [Step(*part.split("\n", 1)) for part in parts]
    raise ValueError(f"no test knows how to run this block:\n```{block.language}\n{block.text}```")


def matches(shown: str, printed: str) -> bool:
    """A line that is only an ellipsis stands for any lines, and any other ellipsis for any text."""
    pattern = re.sub(r"(?m)^\u2026\\\n", r"(?:.*\\n)*", re.escape(shown)).replace("\u2026", ".*")
    return bool(re.fullmatch(pattern, printed))


class Reader(Case):
    """Each test has one shell, in the sandbox's directory."""

    def setUp(self) -> None:
        super().setUp()
        self.shell = self.start("sh")

    def put_uhca_on_path(self) -> None:
        self.follow([Step(f'export PATH="{self.command.parent}:$PATH"')])

    def type(self, command: str) -> tuple[int, str]:
        """Returns the command's exit status and what it printed."""
        print(f"{{ {command}\n}} </dev/null; echo {END} $?", file=self.shell.stdin, flush=True)
        printed = ""
        while not (line := await_line(self.shell)).startswith(END):
            printed += line + "\n"
        return int(line.removeprefix(END)), printed

    def follow(self, examples: Iterable[Step]) -> None:
        """A command must print what is shown, or succeed if nothing is.

        On a busy machine OpenSM or a server may be late. So a command is tried again if its output
        is shown, or if it starts with `sleep`, and pages give such commands no other effect.
        """
        for command, shown in examples:
            patience = PATIENCE if shown or command.startswith("sleep ") else 0
            deadline = time.monotonic() + patience
            while True:
                status, printed = self.type(command)
                if matches(shown, printed) if shown else status == 0:
                    break
                self.assertLess(time.monotonic(), deadline, f"{command} gave {status}:\n{printed}")
                time.sleep(0.1)
