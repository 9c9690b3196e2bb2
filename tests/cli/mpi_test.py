"""MPI jobs on the fabric: under `uhca mpirun`, and with `uhca run` in each rank."""

import os
import re
import signal
import subprocess
import unittest
from pathlib import Path

from cli_test import Tidy
from empty_network import enter_empty_network
from harness import (
    MPIRUN,
    ORDINARY,
    PATIENCE,
    SOURCE,
    STATIC,
    await_line,
    built,
    finish,
    public_directory,
    until,
)

# In mpi_check's alltoall, each of eight ranks sends 64 KiB to the six that are on other leaves. In
# each of its two windows, each rank puts and gets as much.
ALLTOALL_BYTES = 8 * 6 * 65536
ONE_SIDED_BYTES = 8 * 2 * 2 * 65536
MLX5_TRANSPORTS = ("rc_mlx5,ud_mlx5", "ud_mlx5", "dc_mlx5")


class MpiCase(Tidy):
    """A launcher may use any interface and ask name servers, so the tests give it none."""

    def setUp(self):
        enter_empty_network()
        super().setUp()

    def spine_bytes(self):
        nodes = self.status()["nodes"]
        spines = [node for node in nodes if node["name"].startswith("spine")]
        return sum(port["sent_bytes"] for spine in spines for port in spine["ports"])


class ByHand(MpiCase):
    def test_eight_ranks_on_eight_nodes(self):
        self.up("--topology", "fat-tree:4,2", sm="opensm")
        before = self.spine_bytes()
        rank = 'exec "$0" run --node host$OMPI_COMM_WORLD_RANK -- "$1"'
        output = self.succeed(*MPIRUN, "-np", 8, "sh", "-c", rank, self.command, built("mpi_check"))
        self.assertIn("8 ranks on 8 nodes: allreduce and alltoall are right", output)
        self.assertGreaterEqual(self.spine_bytes() - before, ALLTOALL_BYTES)


class AnyMpi:
    """A subclass has `mpi_check`, its MPI's `mpirun`, and that launcher's `tagging` option."""

    has_netns = False
    needs_netns_for_hosts = False

    def shell_job(self, script, *words, options=(), **how):
        command = ("mpirun", "-n", 2, "--launcher", self.mpirun, *STATIC, *options)
        return self.start(self.command, *command, "--", "sh", "-c", script, "sh", *words, **how)

    def check_job(self, ranks, *options):
        """Returns each rank's processor name."""
        program = self.copy(self.mpi_check, "mpi check")
        output = self.uhca("mpirun", "-np", ranks, *options, "--", program, "hosts")
        self.assertIn(f"{ranks} ranks on {ranks} nodes: allreduce and alltoall are right", output)
        self.assertIn("the one-sided operations are right", output)
        self.assertNotRegex(output, "uhca:|UCX")
        sharing, names = zip(*re.findall(r"^(\d+) on (.*)", output, re.M), strict=True)
        neighbours = ranks if self.needs_netns_for_hosts and not self.has_netns else 1
        self.assertEqual(sharing, (str(neighbours),) * ranks)
        return list(names)

    def check_eight_ranks(self, *options):
        self.up("--topology", "fat-tree:4,2", *options)
        before = self.spine_bytes()
        names = self.check_job(8)
        self.assertGreaterEqual(self.spine_bytes() - before, ALLTOALL_BYTES + ONE_SIDED_BYTES)
        self.assertEqual(self.processes(), [self.status()["daemon_pid"]])
        self.assertEqual(list(self.scratch.iterdir()), [self.standing])
        return names

    def test_eight_ranks_cross_the_spines(self):
        self.check_eight_ranks()

    def test_eight_ranks_in_namespaces_have_their_hosts_names(self):
        self.has_netns = True
        self.assertEqual(self.check_eight_ranks("--netns"), [f"host{n}" for n in range(8)])

    def test_a_rank_has_its_words_input_and_environment(self):
        self.environment["UCX_TLS"] = "mine"
        words = (":", "--mca", "a b", "", "$(false)", "-np", "'\n")
        script = """[ $UHCA_NODE = 0 ] && read line && printf '<%s>' "$@" $line $UCX_TLS $TMPDIR
            echo " node $UHCA_NODE" """
        job = self.shell_job(script, *words)
        output = job.communicate("typed\n", PATIENCE)[0]
        self.assertIn("".join(f"<{w}>" for w in (*words, "typed", "mine", self.scratch)), output)
        self.assertEqual(sorted(re.findall(r"node (\d)", output)), ["0", "1"])
        self.assertEqual(job.returncode, 0)
        self.assert_nothing_left()

    def test_the_launcher_has_its_option(self):
        # The job succeeds, since Open MPI 5 may drop the last output of one that fails.
        job = self.shell_job("echo tagged", options=("--launcher-arg", self.tagging))
        self.assertRegex(finish(job), r"\[.*1\].*tagged")

    def test_the_launcher_gives_the_status(self):
        # Each rank leaves a process that has none of its descriptors, so no launcher waits for it.
        detach = "import os; os.fork() and exit(); os.setsid(); os.closerange(0, 999); "
        detach += "os.execlp('sleep', 'sleep', '600')"
        finish(self.shell_job('python3 -c "$1"; exit $((UHCA_NODE * 7))', detach), 7)
        self.assert_nothing_left()

    def waiting_job(self):
        script = "trap 'echo got it' USR1; echo ready; while :; do sleep 600 & wait; done"
        job = self.shell_job(script)
        for _ in range(2):
            await_line(job, "ready")
        return job

    def test_signals_reach_the_ranks(self):
        job = self.waiting_job()
        job.send_signal(signal.SIGUSR1)
        await_line(job, "got it")
        job.terminate()
        finish(job, None)
        self.assertNotEqual(job.returncode, 0)
        self.assert_nothing_left()

    def test_killing_uhca_ends_everything(self):
        self.waiting_job().kill()
        until("the job has gone", lambda: not self.processes())
        self.assert_nothing_left()


class DebianMpi(AnyMpi):
    def become_ordinary(self):
        super().become_ordinary()
        if ORDINARY:
            os.chown(self.scratch, ORDINARY.uid, ORDINARY.uid)

    def test_an_ordinary_user_gets_namespaces(self):
        self.become_ordinary()
        self.assertEqual(self.check_job(2, "--netns"), ["host0", "host1"])
        self.assert_nothing_left()

    def test_an_ordinary_user_gets_a_private_fabric(self):
        self.become_ordinary()
        self.check_job(3, "--capture", "job.pcap")
        self.assertGreater((self.home / "job.pcap").stat().st_size, 3 * 2 * 65536)
        self.assert_nothing_left()


class AnyOpenMpi:
    """A subclass also has `shmem_check`."""

    def test_eight_ranks_on_each_mlx5_transport(self):
        self.up("--topology", "fat-tree:4,2")
        for transports in MLX5_TRANSPORTS:
            with self.subTest(transports):
                self.environment["UCX_TLS"] = transports + ",self"
                before = self.spine_bytes()
                self.check_job(8)
                self.assertGreaterEqual(self.spine_bytes() - before, ALLTOALL_BYTES)

    def test_openshmem_puts_fences_and_gets(self):
        # Meson sets this, and Open MPI 4's shmem_finalize reads freed memory on any transport.
        self.environment.pop("MALLOC_PERTURB_", None)
        self.up()
        for transports in ("rc_verbs,ud_verbs", "rc_mlx5,ud_mlx5", "dc_mlx5"):
            with self.subTest(transports):
                self.environment["UCX_TLS"] = transports + ",self"
                output = self.uhca("mpirun", "-np", 2, "--", self.shmem_check)
                self.assertIn("rank 0: 0 wrong, and it holds 20001", output)
                self.assertIn("rank 1: 0 wrong, and it holds 20000", output)
        self.assertNotIn("UCX_FENCE_MODE", finish(self.shell_job("env")))


def compile_check(case, *compiler, name="mpi_check"):
    program = case.enterClassContext(public_directory()) / name
    source = SOURCE / f"tests/cli/{name}.cpp"
    command = [compiler[0], "-std=c++20", source, "-o", program, *compiler[1:]]
    subprocess.run(command, check=True, timeout=PATIENCE)
    return program


class OpenMpi(AnyOpenMpi, DebianMpi, MpiCase):
    mpirun = "mpirun.openmpi"
    tagging = "--tag-output"

    @classmethod
    def setUpClass(cls):
        cls.mpi_check = built("mpi_check")
        cls.shmem_check = built("shmem_check")


class Mpich(DebianMpi, MpiCase):
    mpirun = "mpirun.mpich"
    tagging = "-prepend-rank"

    @classmethod
    def setUpClass(cls):
        cls.mpi_check = compile_check(cls, "mpicxx.mpich")


class OpenMpi5(AnyOpenMpi, AnyMpi, MpiCase):
    needs_netns_for_hosts = True
    tagging = "--tag-output"

    @classmethod
    def setUpClass(cls):
        install = [SOURCE / "scripts/conda-prefix", "openmpi5", "openmpi=5", "ucx"]
        prefix = Path(subprocess.check_output(install, text=True, timeout=500).splitlines()[-1])
        cls.mpirun = prefix / "bin/mpirun"
        library = prefix / "lib"
        compiler = ("c++", f"-I{prefix}/include", library / "libmpi.so", f"-Wl,-rpath,{library}")
        cls.mpi_check = compile_check(cls, *compiler)
        cls.shmem_check = compile_check(
            cls, *compiler, library / "liboshmem.so", name="shmem_check"
        )

    def test_a_strict_job_gets_the_weak_fence(self):
        self.assertIn("UCX_FENCE_MODE=weak", finish(self.shell_job("env", options=("--strict",))))


class Choices(MpiCase):
    def test_a_small_running_fabric_is_not_joined(self):
        self.up()
        output = self.uhca("mpirun", "-np", 3, "--", "printenv", "UHCA_FABRIC")
        self.assertIn("the running fabric has 2, so the job gets a private one", output)
        self.assertEqual(output.count("/uhca-run-"), 3)

    def test_bad_input(self):
        for options, cause in (
            ((), "needs the number of ranks"),
            (("-np", 0), "from 1 to 1000"),
            (("-np", "many"), "from 1 to 1000"),
            (("-np", 1001), "from 1 to 1000"),
            (("-np", 9, "--topology", "fat-tree:4,2"), "has 8 with a cable.*fat-tree:6,2"),
            (("-np", 2, "--launcher", "absent"), "cannot find the launcher absent"),
            (("-np", 2, "--launcher", "true"), "neither Open MPI's launcher nor MPICH's"),
        ):
            with self.subTest(options):
                self.assertRegex(self.refusal("mpirun", *options, "--", "true"), cause)
        self.assertIn("cannot run absent", self.uhca("mpirun", "-n", 2, "--", "absent", status=127))
        self.assert_nothing_left()

    def test_the_program_needs_its_own_launcher(self):
        self.environment["PATH"] = str(self.home)
        errors = self.refusal("mpirun", "-np", 2, "--", built("mpi_check"))
        self.assertRegex(errors, "is linked with Open MPI .*--launcher")


if __name__ == "__main__":
    unittest.main()
