"""Programs behave under `uhca run` as they do without it."""

import re
import unittest

from harness import Case

SHELL = r"""
trap 'echo trapped' USR1; kill -USR1 $$
echo one two | tr a-z A-Z | { read -r a b; echo "$b $a"; }
diff <(seq 3) <(seq 3) && (cd /sys/class && test -d net/lo && cd .. && pwd -P)
(sleep 0.01; exit 3) & wait $!; echo $?
ls /proc/self/fd /no/such/file; umask; ulimit -a
grep -E '^(Sig(Blk|Ign)|Threads|Seccomp|NoNewPrivs)' /proc/self/status
exit 7
"""

PYTHON = """
import asyncio, concurrent.futures, mmap, os, socket, subprocess

with concurrent.futures.ProcessPoolExecutor(2) as pool:
    print(list(pool.map(abs, range(-3, 0))))
memory = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE)
memory[0] = 1
memory.resize(1 << 20)
print(memory[0])
memory.madvise(mmap.MADV_DONTNEED)
print(memory[0], subprocess.check_output(["echo", "child"]), sorted(os.listdir("/proc/self/fd")))
with socket.create_server(("127.0.0.1", 0)) as server:
    with socket.create_connection(server.getsockname()) as client, server.accept()[0] as accepted:
        client.sendall(b"over loopback")
        print(accepted.recv(99), client.getpeername()[0])
print(asyncio.run(asyncio.sleep(0, "awaited")))
open("/no/such/file")
"""

MAKEFILE = """
all: a b ; @cat $^; $(MAKE) --no-print-directory fails
a b: ; @echo made $@ >$@
fails: ; @rm a b; exit 3
"""


class OrdinaryTest(Case):
    def same(self, *words, varying=r"(?!)"):
        """Returns the status, output and errors that both runs gave."""
        outcomes = []
        for wrapper in ((), (self.command, "run", "--sm", "static", "--")):
            status, *texts = self.attempt(*wrapper, *words)
            outcomes.append((status, *(re.sub(varying, "*", text) for text in texts)))
        self.assertEqual(outcomes[0], outcomes[1])
        return outcomes[0]

    def test_bash(self):
        status, output, _ = self.same("bash", "-c", SHELL)
        self.assertEqual((status, output[:23]), (7, "trapped\nTWO ONE\n/sys\n3\n"))

    def test_python(self):
        status, output, errors = self.same("/usr/bin/python3", "-c", PYTHON)
        self.assertEqual((status, output.splitlines()[-1]), (1, "awaited"))
        self.assertIn("FileNotFoundError", errors)

    def test_make(self):
        (self.home / "Makefile").write_text(MAKEFILE)
        self.assertEqual(self.same("make", "-j2")[:2], (2, "made a\nmade b\n"))

    def test_gdb(self):
        steps = ["break main", "run", "print $_siginfo.si_signo", "delete", "continue"]
        words = ["gdb", "-nx", "-batch", "-readnever", *(f"-ex={step}" for step in steps)]
        varying = r"0x[0-9a-f]+|(LWP|process) \d+|\[(New )?Thread .*\n"
        quiet = "-iex=set print thread-events off"
        _, output, _ = self.same(*words, quiet, self.program("forker"), varying=varying)
        self.assertRegex(output, r"(?s)Breakpoint 1, .*\$1 = 5\n.*210\n.*exited normally")

    def test_a_threaded_program_that_forks(self):
        self.assertEqual(self.same(self.program("forker")), (0, "210\n", ""))

    def test_address_sanitizer(self):
        self.assertEqual(self.same(self.program("forker_asan")), (0, "210\n", ""))
        self.environment["ASAN_OPTIONS"] = "exitcode=42:symbolize=0"
        varying = r"(?s)==\d+==| on address.*"
        status, _, errors = self.same(self.program("forker_asan"), "overrun", varying=varying)
        self.assertEqual(status, 42)
        self.assertIn("heap-buffer-overflow", errors)

    def test_a_threaded_verbs_program_with_address_sanitizer_forks(self):
        self.up()
        first, second = self.pair("threaded", program="puppet_asan")
        first.do("fill 11")
        first.do("fork")
        self.assertEqual(first.ask("holds 11"), "yes")
        self.check_transfers(first, second)
        first.do("close")
        first.process.stdin.close()
        self.assertEqual(first.process.wait(60), 0)  # so nothing has leaked


if __name__ == "__main__":
    unittest.main()
