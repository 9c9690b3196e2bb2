"""Debian's ping-pongs and perftest between host0 and host1.

Usage: uhca run -- pairs.py UHCA pingpong|perftest-rc|perftest-other|ucx [FILTER]
"""

import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

PATIENCE_SECONDS = 90
OPERATIONS = ["send", "write", "read", "atomic"]
PERFTEST_HEADING = "#bytes"


def pingpongs() -> Iterator[str]:
    for kind in ["rc", "uc", "ud", "srq", "xsrq"]:
        check = "" if kind == "xsrq" else " -c"
        yield f"ibv_{kind}_pingpong -n 50{check}"
        yield f"ibv_{kind}_pingpong -n 50{check} -e"
    # The extended posting and polling calls, timestamps, and device memory.
    yield "ibv_rc_pingpong -n 50 -c -N -t"
    yield "ibv_rc_pingpong -n 50 -c -j"


def perftest_rc() -> Iterator[str]:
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


def perftest_other() -> Iterator[str]:
    variants = {
        "send": ["-c UC", "-c UD", "-c XRC", "--use-srq", "-c UD --use-srq", "-e"],
        "write": ["-c UC", "-c XRC"],
        "read": ["-c XRC", "-e"],
        "atomic": ["-c XRC", "-e"],
    }
    for operation, options in variants.items():
        for option in options:
            yield f"ib_{operation}_lat -n 20 {option}"
            yield f"ib_{operation}_bw -n 200 {option}"


def ucx() -> Iterator[str]:
    for test in ["tag_lat", "ucp_put_bw", "ucp_get", "ucp_fadd"]:
        yield f"env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -t {test} -n 30 -w 2"
    for transports in ["rc_verbs,ud_verbs", "ud_verbs"]:
        yield f"env UCX_TLS={transports} ucx_perftest -t tag_bw -s 200000 -n 10 -w 2"


# Each set's commands, and a pattern of what its client prints once it has a result.
SETS = {
    "pingpong": (pingpongs, "iters in|^success$"),
    "perftest-rc": (perftest_rc, PERFTEST_HEADING),
    "perftest-other": (perftest_other, PERFTEST_HEADING),
    "ucx": (ucx, "Final:"),
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    tables = [table for table in map(Path, ["/proc/net/tcp", "/proc/net/tcp6"]) if table.exists()]
    rows = (line.split() for table in tables for line in table.read_text().splitlines())
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def start(uhca: str, node: str, command: list[str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [uhca, "run", "--node", node, "--", *command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process: subprocess.Popen[str], deadline: float) -> str:
    try:
        return process.communicate(timeout=max(deadline - time.monotonic(), 0))[0]
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()[0] + "\n(killed at the deadline)"


def run_pair(uhca: str, command: str, success: str) -> bool:
    port = free_port()
    words = [*command.split(), "-p", str(port)] + (["-F"] if command.startswith("ib_") else [])
    deadline = time.monotonic() + PATIENCE_SECONDS
    server = start(uhca, "host1", words)
    while server.poll() is None and not is_listening(port) and time.monotonic() < deadline:
        time.sleep(0.01)
    client = start(uhca, "host0", [*words, "127.0.0.1"])
    client_output = finish(client, deadline)
    server_output = finish(server, deadline if client.returncode == 0 else 0)
    # The ping-pongs report bad data and still exit with success.
    passed = (
        client.returncode == server.returncode == 0
        and re.search(success, client_output, re.MULTILINE) is not None
        and "invalid data" not in client_output + server_output
    )
    print("ok  " if passed else "FAIL", command, flush=True)
    if not passed:
        print(f"--- client\n{client_output}\n--- server\n{server_output}", flush=True)
    return passed


def main(uhca: str, name: str, wanted: str = "") -> int:
    commands, success = SETS[name]
    results = [run_pair(uhca, command, success) for command in commands() if wanted in command]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
