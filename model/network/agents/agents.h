// What every node's firmware does with the packets that reach it: passes on directed routes,
// checks keys, answers its own MADs and hands the rest to the host's adapter.
#pragma once

#include "ib/directed_route.h"
#include "model/network/agents/baseboard_agent.h"

namespace uhca::model {

class Agents final : public Transit::Listener {
 public:
  Agents(Subnet& subnet, Transit& transit, Traps& traps, BaseboardAgent& baseboard)
      : subnet_(subnet), transit_(transit), traps_(traps), baseboard_(baseboard) {}

  void arrived(PortId entry, Packet& packet) override;
  void barred(PortId port, const Packet& packet) override { traps_.barred(port, packet); }

  // These two implement Fabric::local_mad and Fabric::report.
  bool answer(PortId entry, Bytes mad, const LocalMadOptions& options);
  void report(PortId port, Violation violation, const Packet& packet);

  std::function<void(NodeId)> on_unattended_host;

 private:
  enum class MkeyCheck : u8 { kPassed, kHideKey, kFailed };

  bool for_adapter(PortId entry, const Packet& packet);
  bool keys_admit(PortId entry, const Packet& packet);
  MkeyCheck check_mkey(PortId entry, ConstBytes smp, Lid requester);
  MadStatus serve(PortId entry, Bytes mad);
  void reply(PortId entry, Packet& packet);
  // Addresses an SMP for its next hop, and returns the port that it starts from.
  std::optional<PortId> direct(PortId entry, const ib::Hop& hop, Packet& packet);

  Subnet& subnet_;
  Transit& transit_;
  Traps& traps_;
  BaseboardAgent& baseboard_;
};

}  // namespace uhca::model
