"""A static program has no shim, so `uhca run` warns of where its packets go."""

import unittest

from empty_network import enter_empty_network
from harness import STATIC, Case, find

WARNING = r"^uhca: {} is statically linked.*real network.*--netns.*\n$"


class StaticPrograms(Case):
    def setUp(self):
        enter_empty_network()
        super().setUp()

    def errors_of(self, *program, options=STATIC):
        status, _, errors = self.attempt(self.command, "run", *options, "--", *program)
        self.assertEqual(status, 0, errors)
        return errors

    def executable(self, name, text, mode=0o755):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def test_one_on_the_path(self):
        # execvp passes over a file that it may not run.
        passed_over = self.executable("first/busybox", "#!/bin/sh\n", mode=0o644)
        self.environment["PATH"] = f"{passed_over.parent}:{self.environment['PATH']}"
        self.assertRegex(self.errors_of("busybox", "true"), WARNING.format(".*/bin/busybox"))

    def test_a_static_pie_on_a_standing_fabric(self):
        (self.home / "pie.cpp").write_text("int main() {}")
        self.succeed("c++", "-static-pie", "-fPIE", "-o", "pie", "pie.cpp")
        self.assertRegex(self.up().errors_of("./pie", options=()), WARNING.format("./pie"))

    def test_a_scripts_interpreter(self):
        inner = self.executable("inner", "#! /bin/busybox sh\n")
        outer = self.executable("outer", f"#!{inner}\n")
        self.assertRegex(self.errors_of(outer), WARNING.format(".* interpreter /bin/busybox"))

    def test_dynamic_programs_draw_no_warning(self):
        loader = find(r"^\s*(/\S*/ld-\S*)", self.succeed("ldd", "/bin/true"))
        self.up()
        for program in (
            ("true",),
            (loader, "/bin/true"),
            (self.executable("script", "#!/bin/sh\n"),),
            (self.executable("bare", "true\n"),),
        ):
            self.assertEqual(self.errors_of(*program, options=()), "")

    def test_a_script_that_is_its_own_interpreter(self):
        loop = self.executable("loop", f"#!{self.home}/loop\n")
        self.assertNotIn("static", self.uhca("run", *STATIC, "--", loop, status=126))

    def test_the_cure(self):
        output = self.uhca("run", *STATIC, "--netns", "--", "busybox", "ip", "address")
        self.assertIn("198.19.0.1", output)
        self.assertNotIn("uhca:", output)


if __name__ == "__main__":
    unittest.main()
