"""Debian's librdmacm programs, perftest -R, libfabric and Open MPI, between hosts."""

import os
import re
import socket
import time
import unittest

from sandbox import PATIENCE, Sandboxed

HOST0 = "198.19.0.1"
HOST0_IPV6 = "fd75:6863:6100::1"
TOO_EARLY = ("nothing listens", "Connection refused")


class Pairs(Sandboxed):
    fabric = ("--sm", "opensm")

    def setUp(self):
        super().setUp()
        self.run_uhca("up", *self.fabric)

    def pair(self, server_command, client_command, expected, server_exits=True):
        """Runs the client again for as long as it fails only because the server is not ready."""
        with self.subTest(client_command):
            server = self.on("host0", server_command)
            deadline = time.monotonic() + PATIENCE
            while True:
                client = self.on("host1", client_command, "--explain")
                output = client.communicate(timeout=PATIENCE)[0]
                early = any(sign in output for sign in TOO_EARLY) and not re.search(
                    expected, output
                )
                if not early or server.poll() is not None or time.monotonic() > deadline:
                    break
            self.assertEqual(client.returncode, 0, output)
            self.assertRegex(output, expected)
            if server_exits:
                self.finish(server)
            else:
                self.await_line(server, expected)
                server.kill()

    def rping(self, address):
        self.pair(f"rping -s -V -C 5 -a {address}", f"rping -c -V -v -C 5 -a {address}", "ping-4")

    def mckey(self):
        receiver = self.on("host0", f"stdbuf -oL mckey -m 239.1.2.3 -b {HOST0}")
        self.assertIn("ff12:4001:ffff::f01:203", self.await_line(receiver, "joined dgid"))
        self.assertIn("test complete", self.finish(self.on("host1", "mckey -s -m 239.1.2.3")))
        self.finish(receiver)


class Programs(Pairs):
    def test_librdmacm_examples(self):
        self.rping(HOST0)
        self.rping(HOST0_IPV6)
        self.pair("ucmatose -c 4", f"ucmatose -c 4 -s {HOST0}", "data transfers complete")
        self.pair("ucmatose -m -p 7472", f"ucmatose -m -p 7472 -s {HOST0}", "transfers complete")
        self.pair("udaddy", f"udaddy -s {HOST0}", "data transfers complete")
        self.pair("rdma_server", f"rdma_client -s {HOST0}", "rdma_client: end 0")
        sizes = "-T v -S 10000 -C 5 -I 2"
        self.pair(f"rstream {sizes}", f"rstream {sizes} -s {HOST0}", "custom")

    def test_a_mapped_ipv4_address_reaches_an_ipv4_listener(self):
        self.pair("rping -s -V -C 5", f"rping -c -V -v -C 5 -a ::ffff:{HOST0}", "ping-4")

    def test_native_addresses(self):
        gid = self.finish(
            self.on("host0", "cat /sys/class/infiniband/uhca0/ports/1/gids/0")
        ).strip()
        for program in ["ucmatose -P ib", "udaddy -P ib"]:
            self.pair(
                f"{program} -f gid -b {gid}", f"{program} -f gid -s {gid}", "transfers complete"
            )

    def test_multicast(self):
        self.mckey()

    def test_perftest(self):
        for port, program in enumerate(
            ["ib_send_bw", "ib_write_bw", "ib_read_lat", "ib_atomic_lat"]
        ):
            command = f"{program} -R -F -n 20 -p {18515 + port}"
            self.pair(command, f"{command} {HOST0}", r"#bytes.*\n +\d+ +20 ")

    def test_libfabric(self):
        for endpoint in ["msg", "rdm", "dgram"]:
            with socket.create_server(("", 0)) as probe:
                port = probe.getsockname()[1]
            command = f"stdbuf -oL fi_pingpong -p verbs -e {endpoint} -c -I 5 -S 1024"
            # On a busy machine the client's disconnect can come before an rdm server has polled
            # its last completion, for which it then waits for ever, having printed its result.
            self.pair(
                f"{command} -B {port}",
                f"{command} -P {port} {HOST0}",
                r"(?m)^1k +5 +=5 ",
                server_exits=endpoint != "rdm",
            )

    def connected_pair(self, port):
        server = self.on("host0", f"stdbuf -oL rping -s -d -p {port}")
        self.await_line(server, "rdma_listen")
        for _ in range(100):
            client = self.on("host1", f"stdbuf -oL rping -c -d -a {HOST0} -p {port}")
            if "ESTABLISHED" in self.await_line(client, "EVENT_(ESTABLISHED|REJECTED)"):
                self.await_line(server, "EVENT_ESTABLISHED")
                return server, client
        raise AssertionError("the server never listened")

    def test_killing_either_end_disconnects_the_other(self):
        for victim in (0, 1):
            with self.subTest(victim=victim):
                ends = self.connected_pair(7000 + victim)
                ends[victim].kill()
                self.await_line(ends[1 - victim], "EVENT_DISCONNECTED")
                ends[1 - victim].kill()

    def test_tcp_between_the_hosts_addresses(self):
        (self.root / "tcp.py").write_text(
            "import socket, sys\n"
            "if len(sys.argv) == 1:\n"
            f"    server = socket.create_server(('{HOST0}', 0))\n"
            "    print('at', *server.getsockname(), flush=True)\n"
            "    print('from', server.accept()[1][0])\n"
            "else:\n"
            "    socket.create_connection((sys.argv[1], int(sys.argv[2])))\n"
        )
        server = self.on("host0", "python3 tcp.py")
        _, address, port = self.await_line(server, "at ").split()
        self.assertEqual(address, HOST0)
        self.finish(self.on("host1", f"python3 tcp.py {address} {port}"))
        self.assertEqual(self.await_line(server, "from"), "from 198.19.0.2\n")


class WithoutOpenSm(Pairs):
    fabric = ("--sm", "static", "--addresses", "addresses")

    def run_uhca(self, *arguments, status=0):
        (self.root / "addresses").write_text("# host0\r\n10.9.8.7\tfe80::2:c903:10:1\r\n")
        return super().run_uhca(*arguments, status=status)

    def test_connections_by_a_listed_address(self):
        self.rping("10.9.8.7")

    def test_multicast(self):
        self.mckey()


class OpenMpi(Sandboxed):
    def words_sent(self, spine_lid):
        output = self.finish(self.on("host0", f"perfquery -x -a {spine_lid}"))
        return int(re.findall(r"PortXmitData:\.*(\d+)", output)[0])

    def test_eight_ranks_on_eight_nodes(self):
        self.run_uhca("up", "--topology", "fat-tree:4,2")
        spines = re.findall(r'"spine\d+".* lid (\d+)', self.finish(self.on("host0", "ibswitches")))
        before = sum(map(self.words_sent, spines))
        self.env |= {
            "UCX_TLS": "rc_verbs,ud_verbs,self",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }
        output = self.finish(
            self.spawn(
                "mpirun",
                "-np",
                8,
                "--oversubscribe",
                "--mca",
                "pml",
                "ucx",
                "--mca",
                "btl",
                "self",
                "--mca",
                "pml_ucx_tls",
                "any",
                "--mca",
                "pml_ucx_devices",
                "any",
                "sh",
                "-c",
                'exec "$0" run --node host$OMPI_COMM_WORLD_RANK -- "$1"',
                self.uhca,
                os.environ["MPI_CHECK"],
            )
        )
        self.assertIn("8 ranks on 8 nodes: allreduce and alltoall are right", output)
        # Each rank sends 64 KiB to each of the six that are on other leaves.
        crossed = 4 * (sum(map(self.words_sent, spines)) - before)
        self.assertGreaterEqual(crossed, 8 * 6 * 65536)


if __name__ == "__main__":
    unittest.main()
