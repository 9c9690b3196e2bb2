#include "cli/run/static_program.h"

#include "base/text.h"
#include "cli/executable.h"
#include "ipc/status.h"

namespace uhca::cli {
namespace {

Result<bool> is_software(const FabricHandle& fabric) {
  const ipc::Answer summary = TRY(TRY(fabric.connect()).call(ipc::Op::kStatus));
  return TRY(status::unpack_report(summary.text())).software;
}

}  // namespace

void warn_if_static(const FabricHandle& fabric, const std::string& program) {
  const auto executable = Executable::of(program);
  if (!executable || !executable->is_static || !is_software(fabric).value_or(false)) return;
  report(printable(fmt::format(
      "{}{} is statically linked, so it has no shim: it can open no device, and what it sends to "
      "198.19.x.y goes to this machine's real network; a fabric with --netns gives it a real ib0",
      executable->is_interpreter ? "the script's interpreter " : "", executable->path)));
}

}  // namespace uhca::cli
