"""Runs each case of a GoogleTest program in a process and on a fabric of its own."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NOBODY = 65534


def copy_for_everyone(command, program, home):
    """Copies the product and the program out of a build tree that others may not read."""
    build = command.parent
    for source in (command, *build.glob("provider/**/*.so")):
        target = home / source.relative_to(build)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    shutil.copyfile(program, home / program.name)
    for path in home.rglob("*"):
        path.chmod(0o755)
    return home / command.name, home / program.name


def list_cases(program, pattern):
    words = [program, "--gtest_list_tests", f"--gtest_filter={pattern}"]
    suite = ""
    for line in subprocess.check_output(words, text=True).splitlines():
        if line.startswith(" "):
            yield suite + line.split()[0]
        else:
            suite = line.split()[0]


def run_case(words, patience, **options):
    """Returns what the case printed if it failed, and otherwise None."""
    with subprocess.Popen(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        **options,
    ) as process:
        try:
            output = process.communicate(timeout=patience)[0]
        except subprocess.TimeoutExpired as expired:
            return f"{(expired.output or b'').decode(errors='replace')}no end in {patience} s"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0 and "[  PASSED  ] 1 test." in output:
        return None
    return f"{output}exit status {process.returncode}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ordinary", action="store_true", help="if root, act as nobody")
    parser.add_argument("command", type=Path, help="the uhca command in its build tree")
    parser.add_argument("program", type=Path)
    parser.add_argument("pattern", help="as for --gtest_filter")
    arguments = parser.parse_args()
    command, program = arguments.command.resolve(), arguments.program.resolve()
    cases = list(list_cases(program, arguments.pattern))
    assert cases, f"no case matches {arguments.pattern}"
    patience = 150 + 5 * int(os.environ.get("UHCA_TEST_SEEDS", "0"))

    failed = []
    with tempfile.TemporaryDirectory(prefix="uhca-test-", dir="/tmp") as directory:
        home = Path(directory)
        options = {}
        if arguments.ordinary and os.geteuid() == 0:
            command, program = copy_for_everyone(command, program, home)
            os.chown(home, NOBODY, NOBODY)
            options = {"user": NOBODY, "group": NOBODY, "extra_groups": ()}
        environment = os.environ | {
            "UHCA": str(command),
            "UHCA_FABRIC": str(home / "fabric"),
            "TMPDIR": directory,
            "MALLOC_PERTURB_": "0",  # Meson's setting would touch pages that must stay untouched.
        }
        for case in cases:
            start = time.monotonic()
            words = [command, "run", "--sm", "static", "--", program, "--gtest_brief=1"]
            words.append(f"--gtest_filter={case}")
            failure = run_case(words, patience, env=environment, cwd=home, **options)
            verdict = "FAILED" if failure else "ok"
            print(f"{verdict:6} {time.monotonic() - start:5.2f} s  {case}", flush=True)
            if failure:
                print(failure, flush=True)
                failed.append(case)
    print(f"{len(cases) - len(failed)} of {len(cases)} cases passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
