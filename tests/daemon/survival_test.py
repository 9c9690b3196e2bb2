"""What is left when a client or the daemon dies, or a resource runs out."""

import signal
import unittest

from harness import Case, Puppet, kill_daemon, until


class SurvivalTest(Case):
    def test_a_dead_daemon_is_a_fatal_error_and_the_next_start_clears_up(self):
        self.up(sm="opensm")
        first, second = self.pair()
        first.do("receive")
        first.do("fill 3")
        kill_daemon(self.status()["daemon_pid"])
        for puppet in (first, second):
            self.assertEqual(puppet.ask("event"), "local catastrophic error")
        self.assertEqual(first.ask("poll"), "Work Request Flushed Error")
        self.assertEqual(first.ask("srq"), "EIO")
        first.do("close")
        self.assertEqual(first.ask("holds 3"), "yes")

        self.assertIn("no fabric is up", self.refusal("status"))
        self.assertTrue((self.directory / "opensm").exists())
        self.up()
        self.assertFalse((self.directory / "opensm").exists())
        self.check_transfers(*self.pair())
        second.do("close")
        self.uhca("down")
        self.assertFalse(self.directory.exists())

    def test_a_write_after_the_fatal_event_moves_nothing_and_is_flushed(self):
        self.up()
        first, second = self.pair()
        first.do("fill 3")
        for _ in range(300):  # enough for the sender to keep its queue between doorbells
            self.assertEqual(first.complete("write"), "success")
        kill_daemon(self.status()["daemon_pid"])
        self.assertEqual(first.ask("event"), "local catastrophic error")
        first.do("fill 5")
        self.assertEqual(first.complete("write"), "Work Request Flushed Error")
        self.assertEqual(second.ask("holds 3"), "yes")

    def test_down_is_a_fatal_error_too(self):
        self.up()
        puppet = self.puppet("host0")
        self.uhca("down")
        self.assertEqual(puppet.ask("event"), "local catastrophic error")
        puppet.do("close")

    def test_the_next_run_clears_what_a_killed_private_fabric_left(self):
        run = self.start(self.command, "run", "--sm", "static", "--", self.program("puppet"))
        Puppet(run)
        (left,) = self.home.glob("uhca-run-*")
        self.environment["UHCA_FABRIC"] = str(left)
        run.send_signal(signal.SIGSTOP)  # or it would clear up itself
        kill_daemon(self.status()["daemon_pid"])
        run.kill()
        run.wait()
        self.assertTrue((left / "socket").exists())
        self.uhca("run", "--sm", "static", "--", "true")
        self.assertEqual(list(self.home.glob("uhca-run-*")), [])

    def test_a_killed_client_looks_as_it_would_on_hardware(self):
        self.up()
        bystanders = self.pair()
        survivor, victim = self.pair()
        victim.process.kill()
        until("the victim has gone", lambda: len(self.status()["clients"]) == 3)
        self.assertEqual(survivor.complete("write"), "transport retry counter exceeded")
        self.check_transfers(*bystanders)

    def test_a_stopped_client_still_serves_rdma(self):
        self.up()
        first, second = self.pair()
        first.do("fill 3")
        second.process.send_signal(signal.SIGSTOP)
        self.assertEqual(first.complete("write"), "success")
        second.process.send_signal(signal.SIGCONT)
        self.assertEqual(second.ask("holds 3"), "yes")

    def test_running_out_is_a_clean_error(self):
        def objects():
            return self.status()["nodes"][0]["devices"][0]["objects"]

        self.up("--quirks", "small")
        self.uhca("run", "--", "true")
        at_rest = objects()
        first, second = self.pair()
        self.assertEqual(first.ask("exhaust-pds"), "ENOMEM")
        self.assertEqual(first.ask("register-stack 1000"), "ENOMEM")
        self.check_transfers(first, second)
        first.process.kill()
        until("its objects have gone", lambda: objects() == at_rest)
        self.check_transfers(*self.pair())


if __name__ == "__main__":
    unittest.main()
