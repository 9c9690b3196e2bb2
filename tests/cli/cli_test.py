"""uhca run, up, down and env, as a user meets them."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import unittest
from pathlib import Path

from harness import BUILD, ORDINARY, PATIENCE, STATIC, Case, await_line, finish, until

WAITING = ("sh", "-c", 'echo "in $UHCA_FABRIC"; read line')


def daemon_of(directory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(directory / "socket"))
        return connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)


class Tidy(Case):
    """uhca chooses its own directories inside `scratch`, where the test can list its litter."""

    def setUp(self):
        super().setUp()
        self.scratch = self.home / "tmp"
        self.scratch.mkdir()
        self.standing = self.scratch / "uhca"
        del self.environment["UHCA_FABRIC"]
        self.environment |= {"TMPDIR": str(self.scratch), "XDG_RUNTIME_DIR": str(self.scratch)}
        self.addCleanup(self.uhca, "down")

    def processes(self, name=""):
        """The live processes that descend from this test, known by their environment."""
        mark = f"TMPDIR={self.scratch}\0".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = mark in (entry / "environ").read_bytes()
                if ours and (entry / "comm").read_text().startswith(name):
                    found.append(int(entry.name))
        return found

    def assert_nothing_left(self):
        self.assertEqual(self.processes(), [])
        self.assertEqual(list(self.scratch.iterdir()), [])


class OrdinaryUser(Tidy):
    def setUp(self):
        super().setUp()
        self.become_ordinary()
        if ORDINARY:
            os.chown(self.scratch, ORDINARY.uid, ORDINARY.uid)

    def assert_active_port(self, output):
        self.assertRegex(output, r"hca_id:\s+uhca0")
        self.assertRegex(output, r"state:\s+PORT_ACTIVE")
        self.assertRegex(output, r"link_layer:\s+InfiniBand")

    def test_run_shows_an_active_port(self):
        self.assert_active_port(self.uhca("run", "--", "ibv_devinfo", "-v"))
        self.assert_nothing_left()

    def test_up_and_env_need_no_wrapper(self):
        self.uhca("up")
        script = 'eval "$("$0" env)"; ibv_devinfo; sminfo'
        output = self.succeed("sh", "-ec", script, self.command)
        self.assert_active_port(output)
        self.assertIn("SMINFO_MASTER", output)
        self.assertEqual(self.standing.stat().st_mode & 0o777, 0o700)
        self.uhca("down")
        until("the daemon has gone", lambda: not self.processes())
        self.assert_nothing_left()


class Isolation(Tidy):
    def waiting(self, *options):
        process = self.start(self.command, "run", *options, "--", *WAITING)
        return process, Path(await_line(process, "in /")[3:])

    def test_twenty_runs_do_not_meet_and_leave_nothing(self):
        # Each claims the same rdma_cm port, and holds it until all are up.
        script = "rdma_server -p 7471 >/dev/null & echo in $UHCA_FABRIC; read line; kill $!; wait"
        runs = [self.start(self.command, "run", "--", "sh", "-c", script) for _ in range(20)]
        directories = {Path(await_line(run, "in /")[3:]) for run in runs}
        daemons = {daemon_of(directory) for directory in directories}
        self.assertEqual(len(daemons), 20)
        for pid in daemons:
            shared = [
                line
                for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
                if line.split()[1].endswith("s")
            ]
            self.assertTrue(shared)
            self.assertEqual([line for line in shared if "/memfd:" not in line], [])
        for run in runs:
            output = run.communicate("\n", PATIENCE)[0]
            self.assertEqual((run.returncode, output), (0, ""))
        self.assert_nothing_left()

    def test_killing_uhca_run_ends_everything(self):
        process, _ = self.waiting()
        process.kill()
        process.wait()
        until("the program, the daemon and OpenSM have gone", lambda: not self.processes())
        self.assert_nothing_left()

    def test_killing_the_daemon_leaves_nothing(self):
        process, directory = self.waiting()
        os.kill(daemon_of(directory), signal.SIGKILL)
        self.assertIn("the daemon was killed by SIGKILL", process.communicate("\n", PATIENCE)[0])
        until("OpenSM has gone", lambda: not self.processes())
        self.assert_nothing_left()

    def test_the_next_run_clears_up_after_both_were_killed(self):
        process, directory = self.waiting(*STATIC)
        daemon = daemon_of(directory)
        os.kill(daemon, signal.SIGSTOP)
        process.kill()
        process.wait()
        os.kill(daemon, signal.SIGKILL)
        until("they have gone", lambda: not self.processes())
        self.assertTrue(directory.exists())
        self.uhca("run", *STATIC, "--", "true")
        self.assert_nothing_left()

    def test_up_replaces_a_dead_daemon_but_not_a_live_one(self):
        self.up()
        self.assertIn("already up", self.refusal("up", *STATIC))
        os.kill(daemon_of(self.standing), signal.SIGKILL)
        until("the daemon has gone", lambda: not self.processes())
        self.up()
        self.assertIn("uhca0", self.uhca("run", "--", "ibv_devices"))

    def test_up_spares_a_directory_that_is_not_its_own(self):
        self.standing.mkdir()
        (self.standing / "thesis").write_text("precious")
        (self.standing / "log").write_text("precious")
        self.assertIn("not uhca's", self.refusal("up", *STATIC))
        self.refusal("down")
        self.assertEqual((self.standing / "log").read_text(), "precious")
        shutil.rmtree(self.standing)

    def test_opensm_is_started_again(self):
        self.uhca("up")
        (first,) = self.processes("opensm")
        os.kill(first, signal.SIGKILL)
        until("there is a new OpenSM", lambda: self.processes("opensm") not in ([], [first]))
        until("it is master", lambda: "MASTER" in self.on("host1", "sminfo", None))


class PassingThrough(Tidy):
    def test_exit_status_and_streams(self):
        script = "cat; echo err >&2; exit 7"
        process = self.start(
            self.command, "run", *STATIC, "--", "sh", "-c", script, stderr=subprocess.PIPE
        )
        self.assertEqual(process.communicate("out\n", PATIENCE), ("out\n", "err\n"))
        self.assertEqual(process.returncode, 7)

    def test_death_by_a_signal(self):
        self.uhca("run", *STATIC, "--", "sh", "-c", "kill -USR2 $$", status=-signal.SIGUSR2)
        self.assert_nothing_left()

    def test_a_signal_reaches_the_program(self):
        script = "trap 'exit 3' TERM; echo ready; while :; do sleep 0.01; done"
        process = self.start(self.command, "run", *STATIC, "--", "sh", "-c", script)
        await_line(process, "ready")
        process.terminate()
        finish(process, 3)

    def test_the_program_inherits_no_descriptor_and_no_mask(self):
        probe = ("sh", "-c", "ls /proc/$$/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status")
        self.assertEqual(self.uhca("run", "--", *probe), self.succeed(*probe))

    def test_a_missing_program(self):
        self.assertIn("cannot run absent", self.uhca("run", *STATIC, "--", "absent", status=127))

    def test_a_diagnostic_that_is_not_on_the_path(self):
        process = self.start("env", "PATH=/usr/bin", self.command, "run", *STATIC, "--", "ibstat")
        self.assertIn("it is in /usr/sbin", finish(process, status=127))


class Options(Tidy):
    def test_an_inner_run_joins_on_its_own_node(self):
        lid = "cat /sys/class/infiniband/uhca0/ports/1/lid"
        script = f'{lid}; "$0" run --node host1 -- {lid}; ls $TMPDIR | wc -l'
        output = self.uhca("run", *STATIC, "--", "sh", "-c", script, self.command)
        self.assertEqual(output.split(), ["0x1", "0x2", "1"])

    def test_sysfs_follows_the_port(self):
        self.up()
        state = "cat /sys/class/infiniband/uhca0/ports/1/state"
        self.assertEqual(self.on("host1", state), "4: ACTIVE\n")
        self.uhca("link", "down", "host1:1")
        self.assertEqual(self.on("host1", state), "1: DOWN\n")

    def test_no_manager_leaves_the_port_in_init(self):
        self.assertIn("PORT_INIT", self.uhca("run", "--sm", "none", "--", "ibv_devinfo"))

    def test_device_name(self):
        output = self.uhca("run", "--device-name", "mlx5_0", "--", "ibstat", "mlx5_0", "1")
        self.assertIn("State: Active", output)

    def test_only_the_node_in_use_comes_up(self):
        place = ("--topology", "fat-tree:36,2", "--node", "host647")
        script = "ls $UHCA_FABRIC | grep -c node; ip -br a show ib0"
        output = self.uhca("run", *STATIC, *place, "--", "sh", "-c", script)
        self.assertRegex(output, r"^1\nib0 +UP +198\.19\.2\.136/16")

    def test_a_nodes_name_is_never_a_path(self):
        (self.home / "odd.net").write_text(
            'Hca 1 "../../../../../out"\n[1] "b"[1]\n\nHca 1 "b"\n[1] "../../../../../out"[1]\n'
        )
        self.uhca("run", *STATIC, "--topology", "odd.net", "--", "ibstat", "uhca0")
        self.assert_nothing_left()

    def test_capture_holds_the_sweep(self):
        self.uhca("run", "--capture", "sweep.pcap", "--", "true")
        self.assertGreater((self.home / "sweep.pcap").stat().st_size, 20 * 256)

    def test_mistakes_are_named(self):
        (self.home / "prefix").write_text("10.0.0.1/33 fe80::1\n")
        (self.home / "addresses").write_text("10.0.0.1 fe80::1\n10.0.0.1 fe80::2\n")
        for arguments, cause in [
            ("run ibv_devinfo", "the program goes after --"),
            ("run --", "needs a program"),
            ("run --sm magic -- true", "magic"),
            ("run --node host9 -- true", "host9"),
            ("run --node switch0 -- true", "not a host"),
            ("run --topology absent.net -- true", "absent.net"),
            ("run --device-name ../x -- true", "--device-name"),
            ("run --group no-such-group -- true", "no group"),
            ("run --capture absent/x.pcap -- true", "cannot write absent/x.pcap"),
            (
                "run --addresses prefix -- true",
                "prefix:1: the prefix's length must be a number from 1 to 32",
            ),
            ("run --addresses addresses -- true", "addresses:2: 10.0.0.1 is on line 1"),
            ("up --vfio 00:00.0 --sm static", "cannot manage a real subnet"),
            ("env", "uhca up"),
        ]:
            with self.subTest(arguments):
                self.assertIn(cause, self.refusal(*arguments.split()))
                self.assert_nothing_left()


class Shim(Tidy):
    def test_it_needs_only_libc(self):
        dynamic = self.succeed("readelf", "-d", BUILD / "shim/libuhca-shim.so")
        needed = [line for line in dynamic.splitlines() if "NEEDED" in line]
        self.assertEqual(len(needed), 1, needed)
        self.assertIn("libc.so", needed[0])

    def test_libmlx5_reports_only_the_format_of_cqes(self):
        script = (
            "import ctypes as c\n"
            "verbs = c.CDLL('libibverbs.so.1')\n"
            "verbs.ibv_get_device_list.restype = c.POINTER(c.c_void_p)\n"
            "verbs.ibv_open_device.restype = c.c_void_p\n"
            "context = verbs.ibv_open_device(c.c_void_p(verbs.ibv_get_device_list(None)[0]))\n"
            "reply = (c.c_uint64 * 64)(0, 7, 7)\n"
            "status = c.CDLL(None).mlx5dv_query_device(c.c_void_p(context), reply)\n"
            "print(status, reply[1], reply[2])"
        )
        self.assertEqual(self.uhca("run", *STATIC, "--", "python3", "-c", script), "0 1 0\n")

    def test_common_tools_find_the_files(self):
        script = """
            cd /sys/class/infiniband; echo *; ls /dev/infiniband; test -c /dev/infiniband/uverbs0
            stat -L -c %F /dev/infiniband/umad0; realpath /sys/class/infiniband/uhca0/device
            find /sys/class/infiniband_mad -name port | sort
            ! (echo 1 > /sys/class/infiniband/uhca0/ports/1/lid) 2>/dev/null"""
        self.assertRegex(
            self.uhca("run", *STATIC, "--", "bash", "-ec", script),
            r"^uhca0\nissm0\nrdma_cm\numad0\nuverbs0\ncharacter special file\n"
            r"/sys/devices/uhca/[0-9a-f:.]+\n.*/issm0/port\n.*/umad0/port\n",
        )


if __name__ == "__main__":
    unittest.main()
