"""Runs each case of a GoogleTest program in a process and on a fabric of its own."""

import argparse
import os
import signal
import subprocess
import unittest
from collections.abc import Iterator

from harness import PATIENCE, STATIC, Case, built, finish


def list_cases(program: str, pattern: str) -> Iterator[str]:
    words = [str(built(program)), "--gtest_list_tests", f"--gtest_filter={pattern}"]
    suite = ""
    for line in subprocess.check_output(words, text=True, timeout=PATIENCE).splitlines():
        if line.startswith(" "):
            yield suite + line.split()[0]
        else:
            suite = line.split()[0]


class Alone(Case):
    def __init__(self, name: str, case: str, ordinary: bool) -> None:
        super().__init__()
        self.name, self.case, self.ordinary = name, case, ordinary

    def __str__(self) -> str:
        return self.case

    def runTest(self) -> None:
        if self.ordinary:
            self.become_ordinary()
        program = self.program(self.name) if self.ordinary else built(self.name)
        self.environment["UHCA"] = str(self.command)
        self.environment.pop("MALLOC_PERTURB_", None)  # It touches pages that must stay untouched.
        words = (self.command, "run", *STATIC, "--", program, f"--gtest_filter={self.case}")
        process = self.start(*words, errors="replace", start_new_session=True)
        try:
            output = finish(process, patience=150 + 5 * int(os.environ.get("UHCA_TEST_SEEDS", 0)))
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        self.assertIn("[  PASSED  ] 1 test.", output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ordinary", action="store_true", help="if root, act as nobody")
    parser.add_argument("program", help="its name in the build")
    parser.add_argument("pattern", help="as for --gtest_filter")
    given = parser.parse_args()
    cases = list_cases(given.program, given.pattern)
    tests = [Alone(given.program, case, given.ordinary) for case in cases]
    assert tests, f"no case matches {given.pattern}"
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(tests))
    raise SystemExit(not result.wasSuccessful())
