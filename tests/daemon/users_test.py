"""Who may use a fabric. The users are numbers that nobody has."""

import os
import unittest

from harness import Case, User, install, public_directory

GROUP = 61000
OWNER = User(61001, (GROUP,))
MEMBER = User(61002, (GROUP,))
STRANGER = User(61003)


class UsersTest(Case):
    user = OWNER

    @classmethod
    def setUpClass(cls):
        assert os.geteuid() == 0, "only root can act as other users: use --no-suite root"
        cls.command = install(cls.enterClassContext(public_directory()) / "prefix")

    def check_is_shut_out(self, user):
        for words in (["status"], ["down"], ["run", "--", "true"], ["link", "down", "host0"]):
            self.assertIn("another user", self.refusal(*words, user=user))
        for place in (self.directory, f"/proc/{self.status()['daemon_pid']}/fd"):
            self.assertIn("Permission denied", self.attempt("ls", place, user=user)[2])

    def test_another_user_is_shut_out(self):
        self.up()
        self.check_is_shut_out(MEMBER)

    def test_the_daemon_refuses_even_if_its_files_are_opened_up(self):
        self.up()
        self.directory.chmod(0o755)
        (self.directory / "socket").chmod(0o666)
        self.assertIn("another user", self.refusal("status", user=MEMBER))

    def test_a_group_admits_its_members_alone(self):
        self.up("--group", str(GROUP))
        for arguments in ((), ("threaded",)):  # shared pages, then copied ones
            ours = self.puppet("host0", *arguments)
            theirs = self.puppet("host1", *arguments, user=MEMBER)
            self.check_transfers(*self.connect(ours, theirs))
            self.check_transfers(theirs, ours)
        self.assertIn("State: Active", self.uhca("run", "--", "ibstat", user=MEMBER))
        self.assertIn("only its owner", self.refusal("down", user=MEMBER))
        self.check_is_shut_out(STRANGER)

    def test_root_is_admitted(self):
        self.up()
        root = self.puppet("host0", "threaded", user=User(0))
        self.check_transfers(*self.connect(self.puppet("host1", "threaded"), root))


if __name__ == "__main__":
    unittest.main()
