#include <fcntl.h>

#include "base/fd.h"
#include "model/network/topology/scanner.h"
#include "model/network/topology/topology.h"

namespace uhca::model {
namespace {

// ibnetdiscover prints about 100 bytes for a port.
constexpr size_t kMaxTopologyBytes = 128 * kMaxTopologyPorts;

Result<Topology> load_fat_tree(std::string_view shape) {
  Scanner scanner(shape);
  const auto ports = scanner.number();
  const auto levels = scanner.take(',') ? scanner.number() : std::nullopt;
  if (!ports || !levels || !scanner.done() || (*ports | *levels) > 0xffff) {
    return fail(EINVAL, "fat-tree:{} is not fat-tree:PORTS,LEVELS, such as fat-tree:8,2", shape);
  }
  return fat_tree(*ports, *levels);
}

Result<std::string> read_topology_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail_errno("cannot open the topology {}", path);
  std::string text;
  std::vector<char> block(size_t{1} << 16);
  while (const ssize_t length = ::read(file.get(), block.data(), block.size())) {
    if (length < 0 && errno == EINTR) continue;
    if (length < 0) return fail_errno("cannot read the topology {}", path);
    text.append(block.data(), length);
    if (text.size() > kMaxTopologyBytes) {
      return fail(EFBIG, "{}: a topology is at most {} MiB", path, kMaxTopologyBytes >> 20);
    }
  }
  return text;
}

}  // namespace

Result<Topology> load_topology(const std::string& specification) {
  constexpr std::string_view kFatTree = "fat-tree:";
  if (specification.empty()) return default_topology();
  if (specification.starts_with(kFatTree)) {
    return load_fat_tree(std::string_view(specification).substr(kFatTree.size()));
  }
  return parse_topology(TRY(read_topology_file(specification)), specification);
}

}  // namespace uhca::model
