// A TopologyBuilder collects the nodes and cables of a file, and refuses those that contradict each
// other. Each call gives the number of the line that it comes from, for messages.
#pragma once

#include <unordered_map>

#include "model/network/topology/statements.h"
#include "model/network/topology/subnets.h"

namespace uhca::model {

class TopologyBuilder {
 public:
  TopologyBuilder(std::string_view file, const Reading& reading) : file_(file), reading_(reading) {}

  template <class... Args>
  Failure refuse(size_t line, fmt::format_string<Args...> format, Args&&... args) const {
    return fail(EINVAL, "{}:{}: {}", file_, line, fmt::format(format, std::forward<Args>(args)...));
  }

  // `identity` has what the lines above the node's own say of it. A dump's node may be declared
  // again, as it is where the dumps of two rails are joined.
  Result<NodeId> declare(size_t line, const NodeLine& said, TopologyNode identity = {},
                         Guid switch_port_guid = {});
  std::optional<NodeId> find_label(std::string_view label) const;
  std::optional<NodeId> find_guid(Guid guid) const;

  // A cable may be given from one end or from both.
  Result<> connect(size_t line, NodeId node, NodeId peer, const CableLine& cable);

  // `origin` is the GUID of the node or the port on which the dump was made.
  Result<Topology> finish(Guid origin);

 private:
  struct Declaration {
    NodeId node;
    size_t line;
  };
  struct GuidOwner {
    PortId owner;
    size_t line;
  };
  // These are the numbers of the lines that have spoken of a port, or zero.
  struct PortLines {
    u32 cable = 0;
    u32 rate = 0;  // The port's own line counts, and not its peer's.
    u32 lid = 0;
    bool is_dumped = false;
    bool has_lmc = false;
  };

  TopologyPort& port(PortId id) { return topology_.nodes[raw(id.node)].ports[id.number]; }
  PortLines& lines(PortId id) { return lines_[raw(id.node)][id.number]; }
  std::string name_of(PortId id) const;
  Result<> reserve_guid(size_t line, Guid guid, PortId owner);
  Result<PortId> resolve(size_t line, NodeId id, const CableEnd& end);
  Result<> keep_lid(size_t line, PortId id, const StatedLid& address);
  Result<> note_damage(size_t line, std::string_view comment);
  void settle_rates();
  void settle_lmcs(const Members& subnet);
  Result<> check_lids();

  std::string_view file_;
  const Reading& reading_;
  size_t port_total_ = 0;
  size_t damaged_comments_ = 0;
  std::string first_damage_;
  Topology topology_;
  std::vector<std::vector<PortLines>> lines_;
  std::unordered_map<std::string, Declaration> labels_;
  std::unordered_map<Guid, GuidOwner> guids_;
};

}  // namespace uhca::model
