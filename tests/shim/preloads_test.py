"""The shim works before and after the other libraries in LD_PRELOAD."""

import itertools
import os
import sysconfig
import unittest

from harness import BUILD, ISOLATED, STATIC, Case, Puppet, built

SHIM = BUILD / "shim/libuhca-shim.so"
RSOCKETS = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/rsocket/librspreload.so"
SENT_BYTES = 1 << 20

# This runs on host0. $1 is the command, and $2 and $3 come before the server and the client.
TRANSFER = """
set -e
$2 nc.traditional -n -l -p 7000 >received 2>/dev/null </dev/null &
trap 'kill $! 2>/dev/null || true' EXIT
until (unset LD_PRELOAD; ss -Hltn; "$1" run -- rdma resource show cm_id) | grep -q :7000; do
    sleep 0.02
done
$3 nc.traditional -n -q 0 198.19.0.1 7000 <sent >/dev/null 2>&1
wait $!
trap - EXIT
cmp sent received
cat /sys/class/infiniband/uhca0/ports/1/counters/port_rcv_data
"""

CONNECT = """
import ctypes, os, socket
with socket.create_server(("198.19.0.1", 7000)) as server:
    print(socket.create_connection(("198.19.0.1", 7000)).getpeername()[0])
print(ctypes.CDLL(None).known_to_the_interposer() == os.getpid())
"""


def preload(*libraries):
    return f"env LD_PRELOAD={':'.join(map(str, libraries))}"


class PreloadsTest(Case):
    def isolated(self, *words, outside=""):
        run = (self.command, "run", *STATIC, "--")
        return self.succeed(*ISOLATED, *outside.split(), *run, *words)

    def bytes_on_the_fabric(self, server, client, outside=""):
        """Sends a file from host1 to host0 with netcat."""
        (self.home / "sent").write_bytes(os.urandom(SENT_BYTES))
        client = f"{self.command} run --node host1 -- {client}"
        script = ("sh", "-c", TRANSFER, "-", self.command, server, client)
        return 4 * int(self.isolated(*script, outside=outside))

    def test_rsockets_in_each_order(self):
        for order in itertools.permutations((SHIM, RSOCKETS)):
            with self.subTest(order):
                crossed = self.bytes_on_the_fabric(preload(*order), preload(*order))
                self.assertGreater(crossed, SENT_BYTES)

    def test_rsockets_preloaded_into_the_command_and_its_daemon(self):
        self.assertGreater(self.bytes_on_the_fabric("", "", preload(RSOCKETS)), SENT_BYTES)

    def test_rsockets_fall_back_to_tcp_with_a_server_that_has_none(self):
        for order in itertools.permutations((SHIM, RSOCKETS)):
            with self.subTest(order):
                self.assertLess(self.bytes_on_the_fabric("", preload(*order)), SENT_BYTES)

    def test_rsockets_among_other_libraries(self):
        for order in itertools.permutations((SHIM, RSOCKETS, built("interposer"))):
            with self.subTest(order):
                crossed = self.bytes_on_the_fabric(preload(SHIM, RSOCKETS), preload(*order))
                self.assertGreater(crossed, SENT_BYTES)

    def test_another_library_sees_what_it_would_on_a_real_host(self):
        for order in itertools.permutations((SHIM, built("interposer"))):
            with self.subTest(order):
                output = self.isolated(*preload(*order).split(), "/usr/bin/python3", "-c", CONNECT)
                self.assertEqual(output, "on a node\n198.19.0.1\n198.19.0.1\nTrue\n")

    def test_allocators_in_each_order(self):
        self.up()
        self.environment["MALLOC_CHECK_"] = "3"
        for allocator in ("libjemalloc.so.2", "libc_malloc_debug.so.0"):
            for order in itertools.permutations((SHIM, allocator)):
                with self.subTest(order):
                    words = (*preload(*order).split(), self.program("puppet"))
                    first, second = self.connect(
                        *(
                            Puppet(self.start(self.command, "run", "--node", node, "--", *words))
                            for node in ("host0", "host1")
                        )
                    )
                    first.do("fork")
                    self.check_transfers(first, second)
                    first.do("close")


if __name__ == "__main__":
    unittest.main()
