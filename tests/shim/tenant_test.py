"""A program's descriptors, errno and limits are as they would be with a card under Linux."""

import os
import unittest
from pathlib import Path

from harness import ORDINARY, PATIENCE, Case, await_line, kill_daemon

CLOSED_STREAMS = ("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh")


class TenantTest(Case):
    def setUp(self):
        super().setUp()
        self.up()

    def words(self, case):
        return self.command, "run", "--", self.program("tenant"), case

    def holds(self, *cases):
        for case in cases:
            with self.subTest(case):
                self.succeed(*self.words(case))

    def test_closed_standard_streams_stay_closed(self):
        self.holds("closed-standard-streams", "closed-standard-streams-at-every-moment")

    def test_reused_descriptors_stay_the_programs(self):
        self.holds("reused-for-files", "reused-for-null", "reused-for-sockets")
        causes = "\n".join(each["cause"] for each in self.status()["explanations"])
        self.assertIn("alloc_pd: the program has closed the descriptor", causes)

    def test_shared_pages_outlast_the_reuse_of_descriptors(self):
        self.holds("reused-with-shared-pages")

    def test_only_a_failure_changes_errno(self):
        self.holds("errno")

    def test_a_program_short_of_descriptors(self):
        self.holds("no-descriptor-left", "few-descriptors-left")

    def test_a_small_file_size_limit(self):
        self.holds("small-file-size-limit")

    def test_opens_and_calls_never_fail(self):
        self.holds("opens-devices", "opens-channels", "calls-rdma-cm")

    def test_a_process_whose_main_thread_has_exited_lends_its_memory(self):
        tenant = self.start(*self.words("main-thread-exits"))
        pid = int(await_line(tenant))
        files = [
            os.readlink(fd) for fd in Path(f"/proc/{self.status()['daemon_pid']}/fd").iterdir()
        ]
        self.assertRegex("\n".join(files), rf"/proc/{pid}/.*mem")
        tenant.stdin.close()
        self.assertEqual(tenant.wait(PATIENCE), 0)

    def outlive(self, end_daemon):
        tenant = self.start(*self.words("outlives-the-daemon"))
        self.assertEqual(await_line(tenant), "ready")
        end_daemon()
        self.assertEqual(tenant.wait(PATIENCE), 0)

    def test_a_program_winds_up_after_the_daemon_is_killed(self):
        self.outlive(lambda: kill_daemon(self.status()["daemon_pid"]))

    def test_a_program_winds_up_after_down(self):
        self.outlive(lambda: self.uhca("down"))


class StartTest(Case):
    """The command works, or fails at once with the cause and the cure."""

    def limited(self, limit, *words):
        return self.attempt("sh", "-c", f'ulimit {limit} && exec "$@"', "sh", self.command, *words)

    def test_closed_standard_streams(self):
        check = ("--", self.program("tenant"), "standard-streams-are-closed")
        self.succeed(*CLOSED_STREAMS, self.command, "run", *check)
        self.succeed(*CLOSED_STREAMS, self.command, "up")
        self.succeed(*CLOSED_STREAMS, self.command, "run", *check)
        self.check_transfers(*self.pair())

    def test_address_space_limits(self):
        outcomes = set()
        for manager in ("static", "opensm"):
            for gib in (1, 3, 4, 5, 6, 8, 16):
                run = ("run", "--sm", manager, "--", self.program("puppet"))
                status, output, errors = self.limited(f"-v {gib << 20}", *run)
                if status != 0:
                    self.assertIn("ulimit -v", errors, output)
                outcomes.add(status)
        self.assertEqual(outcomes, {0, 1, 125})

    def test_soft_limits_do_not_bind_the_daemon(self):
        for limit in ("-Sv 4194304", "-Sf 1000"):
            self.assertEqual(self.limited(limit, "run", "--", "true"), (0, "", ""))

    def test_a_daemon_with_no_descriptor_left_says_so(self):
        self.assertEqual(self.limited("-n 40", "up", "--sm", "static")[0], 0)
        script = "import os\nwhile True: os.open('/dev/infiniband/rdma_cm', os.O_RDWR)"
        errors = self.attempt(self.command, "run", "--", "/usr/bin/python3", "-c", script)[2]
        self.assertIn("Too many open files in system", errors)


class FullDirectoryTest(Case):
    """Each script has a small file system of its own at $TMPDIR, and the command as $0."""

    def on_tmpfs(self, options, script):
        self.environment["TMPDIR"] = str(self.home / "small")
        self.environment["UHCA_FABRIC"] = str(self.home / "small/fabric")
        (self.home / "small").mkdir(exist_ok=True)
        unshare = ("unshare", "--mount", *(() if ORDINARY else ("--map-root-user",)))
        script = f'mount -t tmpfs -o {options} small "$TMPDIR" && {script}'
        return self.attempt(*unshare, "sh", "-c", script, self.command)

    def test_the_start_names_the_cause_and_the_cure(self):
        for options in (*(f"nr_inodes={n}" for n in (1, 2, 3, 4, 5, 100)), "size=4k", "size=200k"):
            for command in ("run -- true", "up"):
                with self.subTest(options=options, command=command):
                    status, _, errors = self.on_tmpfs(options, f'"$0" {command}')
                    self.assertEqual(status, 125)
                    self.assertRegex(errors, r"\Auhca: (?=.*No space left)(?=.*TMPDIR).*\n\Z")

    def test_a_running_fabric_carries_on(self):
        script = """{
            "$0" up --sm static && "$0" run -- true
            n=0; while touch "$TMPDIR/$n"; do n=$((n + 1)); done
            "$0" run --node host1 -- true; echo $?
            "$0" link down host0:1
            "$0" run -- cat /sys/class/infiniband/uhca0/ports/1/state
            "$0" down
        }"""
        status, output, errors = self.on_tmpfs("nr_inodes=300", script)
        self.assertEqual((status, output), (0, "125\n1: DOWN\n"), errors)
        self.assertRegex(errors, "node1: No space left on device; free some space")


if __name__ == "__main__":
    unittest.main()
