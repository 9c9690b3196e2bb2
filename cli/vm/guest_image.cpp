#include "cli/vm/guest_image.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <array>
#include <climits>
#include <cstdlib>

#include "cli/program.h"
#include "cli/vm/kernel_cache.h"
#include "software/backend.h"

namespace uhca::cli {
namespace {

constexpr std::string_view kInitScript =
#include "cli/vm/guest_init.sh.inc"
    ;

Result<std::string> resolved_path(const char* path) {
  std::array<char, PATH_MAX> resolved{};
  if (realpath(path, resolved.data()) == nullptr) return fail_errno("cannot resolve {}", path);
  return resolved.data();
}

// Whether NAME=value is one of those that `uhca run` sets, which mean nothing to a guest.
bool places_on_host_fabric(std::string_view variable) {
  const std::string_view name = variable.substr(0, variable.find('='));
  return name == "LD_PRELOAD" || name == "RDMAV_DRIVERS" || name == "UHCA_FABRIC" ||
         name == "UHCA_NODE" || name.starts_with("UHCA_STRICT");
}

Result<std::string> job_script(const GuestJob& job) {
  const std::string uhca = quoted_for_shell(TRY(resolved_path("/proc/self/exe")));
  std::string command =
      "chroot /root /usr/bin/env -i -C " + quoted_for_shell(TRY(resolved_path(".")));
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (places_on_host_fabric(*variable)) continue;
    command += " " + quoted_for_shell(*variable);
    // The program runs as root, and OpenSM and the diagnostics are among root's commands.
    if (std::string_view(*variable).starts_with("PATH=")) command += ":/usr/sbin:/sbin";
  }
  if (job.driver == "vfio") command += fmt::format(" UHCA_FABRIC=/run/uhca {} run --", uhca);
  for (const std::string& word : job.program) command += " " + quoted_for_shell(word);
  return fmt::format(
      "driver={}\ncard=0000:00:{:02x}.0\nnetwork={}\nuhca={}\nrun_program() {{\n{}\n}}\n",
      job.driver, software::kGuestPciSlot, job.network ? "yes" : "no", uhca, command);
}

// In cpio's "newc" format. The kernel unpacks archives that follow one another.
void append_cpio_file(std::string& archive, std::string_view name, std::string_view contents) {
  const std::array<size_t, 13> header{0, S_IFREG | 0755,  0, 0, 1, 0, contents.size(), 0, 0, 0,
                                      0, name.size() + 1, 0};
  archive += "070701";
  for (const size_t field : header) archive += fmt::format("{:08x}", field);
  archive += name;
  archive.resize(align_up(archive.size() + 1, 4));
  archive += contents;
  archive.resize(align_up(archive.size(), 4));
}

}  // namespace

Result<GuestImage> make_guest_image(const GuestJob& job) {
  const std::string kernel = TRY(cached_kernel(job.kernel_package));
  const std::string base_path = kernel + "/base.cpio";
  const Fd base(open(base_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!base) return fail_errno("cannot read {}", base_path);

  std::string archive;
  append_cpio_file(archive, "init", kInitScript);
  append_cpio_file(archive, "job", TRY(job_script(job)));
  append_cpio_file(archive, "TRAILER!!!", {});

  GuestImage image{kernel + "/vmlinux", Fd(memfd_create("uhca-initrd", MFD_CLOEXEC))};
  ssize_t copied = 0;
  while ((copied = sendfile(image.initrd.get(), base.get(), nullptr, INT_MAX)) > 0) {
  }
  if (copied < 0 || write(image.initrd.get(), archive.data(), archive.size()) !=
                        static_cast<ssize_t>(archive.size())) {
    return fail_errno("cannot assemble the guest's initial file system");
  }
  return image;
}

}  // namespace uhca::cli
