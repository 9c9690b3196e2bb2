#include "base/text.h"
#include "model/network/topology/scanner.h"
#include "model/network/topology/topology.h"

namespace uhca::model {
namespace {

// ibnetdiscover prints about 100 bytes for a port.
constexpr size_t kMaxTopologyMebibytes = 128 * kMaxTopologyPorts >> 20;

Result<Topology> load_fat_tree(std::string_view shape) {
  Scanner scanner(shape);
  const auto ports = scanner.number();
  const auto levels = scanner.take(',') ? scanner.number() : std::nullopt;
  if (!ports || !levels || !scanner.done() || (*ports | *levels) > 0xffff) {
    return fail(EINVAL, "fat-tree:{} is not fat-tree:PORTS,LEVELS, such as fat-tree:8,2", shape);
  }
  return fat_tree(*ports, *levels);
}

}  // namespace

Result<Topology> load_topology(const std::string& specification, const Reading& reading) {
  constexpr std::string_view kFatTree = "fat-tree:";
  if (!specification.empty() && !specification.starts_with(kFatTree)) {
    const auto bytes = read_file(specification, kMaxTopologyMebibytes);
    if (!bytes) return fail(bytes.error().code, "--topology: {}", bytes.error().message);
    return parse_topology(*bytes, specification, reading);
  }
  if (reading.keep_lids)
    return fail(EINVAL, "--keep-lids needs --topology with a file that ibnetdiscover printed");
  if (specification.empty()) return default_topology();
  return load_fat_tree(std::string_view(specification).substr(kFatTree.size()));
}

}  // namespace uhca::model
