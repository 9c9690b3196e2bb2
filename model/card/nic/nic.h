// The part of an Ethernet function that sends and receives plain frames. Its SQs and RQs are QPs of
// Service::kRaw, which only the daemon runs.
#pragma once

#include <set>

#include "model/card/nic/offloads.h"
#include "model/card/nic/steering.h"
#include "model/transport/privileged/supervisor.h"

namespace uhca::model {

// The function's place on the port.
struct VirtualPort {
  bool is_own(const Mac& mac) const { return mac == permanent || unicast.contains(mac); }
  bool admits(ConstBytes frame) const;

  Mac permanent{};
  // If the port has this table, a unicast frame needs an entry there, or `all_frames`.
  std::optional<std::map<u32, Mac>> l2_table;
  // Otherwise a physical function gets all that arrives. A virtual one gets what the rest asks for.
  bool filters = false;
  std::set<Mac> unicast;
  std::set<Mac> multicast;
  bool all_unicast = false;
  bool all_multicast = false;
  bool all_frames = false;
  u16 frame_limit = kUsualFrameLimit;
  bool loops_unicast = true;  // What the function sends to itself comes back.
  bool loops_multicast = true;
};

// A TIR hands a frame to its RQ, or to the one of its RQT that the frame's hash chooses.
struct Tir {
  u32 domain = 0;
  bool is_indirect = false;
  u32 target = 0;
  bool takes_own_unicast = false;  // These are frames that an SQ of its domain has sent.
  bool takes_own_multicast = false;
  HashRule hash;
};

// Firmware writes these, and sees to it that every number in them names something.
struct NicSettings {
  VirtualPort vport;
  Steering steering;
  std::map<u32, Tir> tirs;
  std::map<u32, std::vector<u32>> rqts;
  std::map<u32, u32> sq_domains;  // An SQ with no TIS has no transport domain.
  std::set<u32> stripping_rqs;    // These take VLAN tags off.
};

// The plain frames that have crossed the port in one direction. A reset does not clear them.
struct FrameCounts {
  struct Count {
    u64 frames = 0;
    u64 bytes = 0;
  };

  void add(ConstBytes frame);

  Count unicast, multicast, broadcast;
};

class Nic final : private FrameSender {
 public:
  Nic(Core& core, Supervisor& supervisor) : core_(core), supervisor_(supervisor) {
    supervisor.send_frames_with(this);
  }

  NicSettings& settings() { return settings_; }
  const FrameCounts& sent() const { return sent_; }
  const FrameCounts& received() const { return received_; }

  void receive(ConstBytes frame);

 private:
  Step send_head(Qp& sq, u32& frames_sent) override;
  void send(const Qp& sq, Frame frame);
  // `sender` is the transport domain of a frame that has been looped back.
  void distribute(ConstBytes frame, std::optional<u32> sender);
  void deliver(Qp& rq, Frame frame, FlowHash hash, u32 tag);
  void fail_delivery(Qp& rq);

  Core& core_;
  Supervisor& supervisor_;
  NicSettings settings_;
  FrameCounts sent_;
  FrameCounts received_;
};

}  // namespace uhca::model
