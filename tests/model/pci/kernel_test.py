"""What `uhca vm --kernel` says of a kernel that it cannot boot. Nothing is downloaded."""

import unittest
from pathlib import Path

from harness import Case

IMAGE = "boot/vmlinuz-6.1.0-1-amd64"
MODULES = "lib/modules/6.1.0-1-amd64/modules.order"


class BadKernel(Case):
    def setUp(self) -> None:
        super().setUp()
        self.cache = self.home / "cache"
        self.environment["UHCA_GUEST_CACHE"] = str(self.cache)

    def package(self, *files: str, architecture: str = "amd64") -> Path:
        """Builds a Debian package whose files are all empty."""
        tree = self.home / "tree"
        (tree / "DEBIAN").mkdir(0o755, parents=True)
        (tree / "DEBIAN/control").write_text(
            f"Package: linux-image-test\nVersion: 1\nArchitecture: {architecture}\n"
        )
        for name in files:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).touch()
        self.succeed("dpkg-deb", "--build", tree, "kernel.deb")
        return self.home / "kernel.deb"

    def check(self, kernel: object, reason: str) -> None:
        errors = self.refusal("vm", "--driver", "linux", "--kernel", kernel, "--", "true")
        self.assertRegex(errors.splitlines()[0], f"^uhca: .*{reason}")
        self.assertIn(str(kernel), errors)
        self.assertEqual([entry for entry in self.cache.iterdir() if entry.name != "lock"], [])

    def test_a_name_that_is_no_kernel_s(self) -> None:
        for name in ("6.12", "bash", "linux-image-*"):
            self.check(name, "neither a kernel package's name")

    def test_a_package_that_apt_does_not_know(self) -> None:
        self.check("linux-image-0.1-amd64", "apt knows of no package")

    def test_a_path_that_is_no_file(self) -> None:
        self.check("absent.deb", "No such file")
        self.check(self.home, "not a file")

    def test_a_file_that_is_no_package(self) -> None:
        (self.home / "text.deb").write_text("This is not an archive.\n")
        self.check("text.deb", "is not a Debian package")

    def test_a_package_for_another_processor(self) -> None:
        self.check(self.package(IMAGE, MODULES, architecture="arm64"), "is for arm64")

    def test_a_package_with_no_kernel(self) -> None:
        self.check(self.package(MODULES), "holds no kernel")

    def test_a_package_with_no_modules(self) -> None:
        self.check(self.package(IMAGE), "holds no modules")

    def test_a_kernel_that_is_too_old(self) -> None:
        old = self.package(*(name.replace("6.1.0", "5.10.0") for name in (IMAGE, MODULES)))
        self.check(old, "holds Linux 5.10.0-1-amd64, and the guest needs 6.1 or later")

    def test_an_image_that_is_damaged(self) -> None:
        self.check(self.package(IMAGE, MODULES), "not an x86 image")


if __name__ == "__main__":
    unittest.main()
