#!/usr/bin/env python3
"""usage: make_manual.py UHCA TEMPLATE

Prints the manual page, with the commands and options that UHCA's own --help lists.
"""

import re
import subprocess
import sys
from pathlib import Path


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout


def roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)


def entries(help_text: str, heading: str) -> list[tuple[str, str]]:
    """The terms under a heading, each with its description, which may be on the next line."""
    section = help_text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+(?: \S+)*)\s{2,}(\S.*)$", section, re.MULTILINE)


def describe_command(uhca: str, name: str, summary: str) -> list[str]:
    help_text = output_of(uhca, name, "--help")
    usage = help_text.partition("Usage: uhca")[2].partition("\n")[0]
    if "-- CMD..." in help_text:
        usage += " -- CMD..."
    lines = [f".SS {roff('uhca' + usage)}", roff(summary + ".")]
    for term, description in entries(help_text, "Positionals") + entries(help_text, "Options"):
        word, _, value = term.partition(" ")
        value = re.sub(r":?\{(.*)\}", lambda choices: choices[1].replace(",", "|"), value)
        if word != "-h,--help":
            lines += [".TP", rf"\fB{roff(word)}\fR \fI{roff(value)}\fR", roff(description + ".")]
    return lines


def main(uhca: str, template: str) -> None:
    lines = []
    for name, summary in entries(output_of(uhca, "--help"), "Subcommands"):
        lines += describe_command(uhca, name, summary)
    page = Path(template).read_text().replace("@COMMANDS@", "\n".join(lines))
    sys.stdout.write(page.replace("@VERSION@", output_of(uhca, "--version").strip()))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
