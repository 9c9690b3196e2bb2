"""uhca in an imitation of Docker's default container, and across PID namespaces."""

import unittest

from empty_network import enter_empty_network
from harness import Case, await_line, built, finish

# The program is the first process of a new PID namespace, which ends with it.
NEW_PIDS = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


class Docker(Case):
    """Each command line has a container of its own."""

    def setUp(self):
        enter_empty_network()
        super().setUp()
        self.launcher = (*NEW_PIDS, built("confine"), "docker")

    def between_hosts(self, server, client):
        """The client tries until the server listens. Returns what both print."""
        script = f"""{server} & for try in $(seq 100); do
            "$0" run --node host1 -- {client} && wait $! && exit; sleep 0.1; done; exit 1"""
        return self.uhca("run", "--", "sh", "-c", script, self.command)

    def test_the_imitation_holds(self):
        script = "grep CapEff /proc/self/status; ls /dev/net/tun; unshare --user true"
        output = finish(self.start("sh", "-c", script), 1)
        self.assertRegex(output, r"(?s)00000000a80425fb.*No such file.*not permitted")

    def test_verbs(self):
        perftest = "ib_write_bw -F -n 20 -s 100000"
        self.assertRegex(self.between_hosts(perftest, f"{perftest} 198.19.0.1"), r"\n 100000 +20 ")

    def test_rdma_cm(self):
        output = self.between_hosts("rping -s -V -C 3", "rping -c -V -v -C 3 -a 198.19.0.1")
        self.assertIn("rdma-ping-2", output)

    def test_mpirun(self):
        output = self.uhca("mpirun", "-np", 3, "--", built("mpi_check"), "hosts")
        self.assertRegex(output, "3 ranks on 3 nodes.*\nthe one-sided operations are right")

    def test_netns_is_refused_with_the_cure(self):
        for words in (("run", "--netns", "--", "true"), ("mpirun", "-n2", "--netns", "--", "true")):
            self.assertRegex(self.refusal(*words), "seccomp=unconfined.*--device /dev/net/tun")

    def test_netns_works_with_the_cure(self):
        self.launcher = (*NEW_PIDS, built("confine"), "docker-unconfined")
        output = self.uhca("mpirun", "-np", 2, "--netns", "--", built("mpi_check"), "hosts")
        self.assertIn("1 on host0\n1 on host1", output)


class PidNamespaces(Case):
    def up_in_a_namespace(self):
        script = '"$0" up --sm static && echo ready && read line'
        await_line(self.start(*NEW_PIDS, "sh", "-c", script, self.command), "ready")

    def check_refused(self, *wrapper):
        run = (*wrapper, self.command, "run", "--")
        status, _, errors = self.attempt(*run, self.program("puppet"))
        self.assertEqual(status, 1, errors)
        self.assertRegex(errors, "another PID namespace than the daemon.*--pid")
        self.assertEqual(self.status()["clients"], [])
        # Management datagrams pass through the daemon, and need no process's number.
        self.assertIn("host1", self.succeed(*run, "ibhosts"))

    def test_a_program_in_a_child_namespace(self):
        self.up().check_refused(*NEW_PIDS)
        self.check_transfers(*self.pair("threaded"))

    def test_a_program_in_the_parent_namespace(self):
        self.up_in_a_namespace()
        self.check_refused()

    def test_a_program_in_a_sibling_namespace(self):
        self.up_in_a_namespace()
        self.check_refused(*NEW_PIDS)


if __name__ == "__main__":
    unittest.main()
