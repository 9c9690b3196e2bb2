#include "ipc/status.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

namespace uhca::status {

// cereal trusts the lengths that it reads, so this changes whenever a field of a report does.
constexpr std::string_view kFormat = "uhca report 4\n";

std::string pack_report(const Report& report) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(report);
  return std::string(kFormat) + stream.str();
}

Result<Report> unpack_report(std::string_view bytes) {
  constexpr const char* kCause = "cannot read the daemon's report: it may be another build of uhca";
  if (!bytes.starts_with(kFormat)) return fail(EBADMSG, kCause);
  std::istringstream stream{std::string(bytes.substr(kFormat.size()))};
  Report report;
  try {
    cereal::BinaryInputArchive{stream}(report);
  } catch (const std::exception&) {
    return fail(EBADMSG, kCause);
  }
  if (stream.peek() != EOF) return fail(EBADMSG, kCause);
  return report;
}

}  // namespace uhca::status
