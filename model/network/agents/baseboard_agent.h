// Each node's baseboard management agent. It answers class 0x05 under the B_Key, tells of alarms,
// and cuts the power of a node that cannot go on.
#pragma once

#include "model/network/agents/attributes.h"
#include "model/network/agents/traps.h"

namespace uhca::model {

class BaseboardAgent {
 public:
  using PowerSwitch = std::function<void(NodeId node, bool on)>;

  BaseboardAgent(EventLoop& loop, Subnet& subnet, Traps& traps, PowerSwitch set_power)
      : loop_(loop), subnet_(subnet), traps_(traps), set_power_(std::move(set_power)) {}

  // Turns a MAD for which ib::is_for_baseboard holds into its response, or says that it has none.
  bool answer(PortId entry, Bytes mad, const LocalMadOptions& options);

  // Acts on whatever has changed on a node's baseboard.
  void review(NodeId id);

  // A node that loses its power drops an order that it has not yet carried out.
  void forget(NodeId id) { orders_.erase(id); }

 private:
  enum class BkeyCheck : u8 { kPassed, kHideKey, kFailed };

  BkeyCheck check_bkey(PortId entry, ConstBytes mad, const LocalMadOptions& options);
  MadStatus serve(PortId entry, Bytes mad);
  MadStatus serve_command(NodeId id, ib::BaseboardAttribute command, u32 method, Bytes data);
  void order_power(NodeId id, ib::PowerControl control);

  EventLoop& loop_;
  Subnet& subnet_;
  Traps& traps_;
  PowerSwitch set_power_;
  std::map<NodeId, EventLoop::Handle> orders_;
};

}  // namespace uhca::model
