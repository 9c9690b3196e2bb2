#include "ipc/status.h"

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

namespace uhca::status {

std::string pack_report(const Report& report) {
  std::ostringstream stream;
  cereal::BinaryOutputArchive{stream}(report);
  return stream.str();
}

Result<Report> unpack_report(std::string_view bytes) {
  constexpr const char* kCause = "cannot read the daemon's report: it may be another build of uhca";
  std::istringstream stream{std::string(bytes)};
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
