"""Debian's ping-pongs, perftest and ucx_perftest between host0 and host1."""

import unittest

from harness import Case

OPERATIONS = ["send", "write", "read", "atomic"]


def pingpongs():
    for kind in ["rc", "uc", "ud", "srq", "xsrq"]:
        check = "" if kind == "xsrq" else " -c"
        yield f"ibv_{kind}_pingpong -n 50{check}"
        yield f"ibv_{kind}_pingpong -n 50{check} -e"
    # The extended posting and polling calls, timestamps, and device memory.
    yield "ibv_rc_pingpong -n 50 -c -N -t"
    yield "ibv_rc_pingpong -n 50 -c -j"


def perftest_rc():
    for operation in OPERATIONS:
        for measure in ["lat", "bw"]:
            program = f"ib_{operation}_{measure}"
            few = "-n 5" if measure == "lat" else "-n 16 -t 8"
            yield f"{program} {few}" + ("" if operation == "atomic" else " -a")
            yield f"{program} {few} --use_old_post_send"
            if operation in ("send", "write"):
                yield f"{program} {few} -I 0"
        small = "" if operation == "atomic" else " -s 512"
        for variant in ["-b -n 200", "-q 8 -n 200", "-l 16 -n 4096"]:
            yield f"ib_{operation}_bw {variant}{small}"


def perftest_other():
    variants = {
        "send": ["-c UC", "-c UD", "-c XRC", "--use-srq", "-c UD --use-srq", "-e", "--odp"],
        "write": ["-c UC", "-c XRC", "--odp"],
        "read": ["-c XRC", "-e", "--odp"],
        "atomic": ["-c XRC", "-e"],  # perftest refuses --odp here, whatever the device.
    }
    for operation, options in variants.items():
        for option in options:
            yield f"ib_{operation}_lat -n 20 {option}"
            yield f"ib_{operation}_bw -n 200 {option}"


def ucx(usage):
    # A build with MPI wants to run as an MPI job, unless its input is a terminal.
    program = "ucx_perftest -P 0" if "MPI mode" in usage else "ucx_perftest"
    for test in ["tag_lat", "ucp_put_bw", "ucp_get", "ucp_fadd"]:
        yield f"env UCX_TLS=rc_verbs,ud_verbs {program} -t {test} -n 30 -w 2"
    for transports in ["rc_verbs,ud_verbs", "ud_verbs"]:
        yield f"env UCX_TLS={transports} {program} -t tag_bw -s 200000 -n 10 -w 2"


class Pairs(Case):
    def check(self, commands, result):
        self.up()
        for command in commands:
            with self.subTest(command):
                self.assertRegex(self.both_ends(command, "host1", "host0"), result)

    def test_pingpong(self):
        self.check(pingpongs(), "(?m)iters in|^success$")

    def test_perftest_rc(self):
        self.check(perftest_rc(), "#bytes")

    def test_perftest_other(self):
        self.check(perftest_other(), "#bytes")

    def test_ucx(self):
        self.check(ucx(self.attempt("ucx_perftest", "-h")[1]), "Final:")


if __name__ == "__main__":
    unittest.main()
