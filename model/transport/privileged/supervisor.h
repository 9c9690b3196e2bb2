// The daemon's care of an adapter's QPs: it does what a client's engine left undone. That is work
// that stalled, paths that need packets, UMR WQEs, and every error and flush.
#pragma once

#include <set>

#include "model/transport/privileged/causes.h"
#include "model/transport/privileged/daemon_wire.h"
#include "model/transport/privileged/overdue.h"
#include "model/transport/privileged/page_faults.h"

namespace uhca::model {

// An adapter has one of these for its raw SQs.
class FrameSender {
 public:
  // Carries out the WQE at the head, and retires it. The caller holds the send queue's claim.
  virtual Step send_head(Qp& sq, u32& frames_sent) = 0;

 protected:
  ~FrameSender() = default;
};

class Supervisor {
 public:
  Supervisor(Core& core, RouteTable& routes) : core_(core), routes_(routes) {}

  void send_frames_with(FrameSender* sender) { frame_sender_ = sender; }
  void service(Qp& qp);
  // Looks at a stalled QP, and leaves it to its owner if that has been trying since the last time.
  void revisit(Qp& qp);
  void receive_response(Qp& qp, const Packet& response);

  PageFaults& page_faults() { return page_faults_; }

  void enter_error(Qp& qp);
  void enter_reset(Qp& qp);
  void fail_receive(Qp& qp, SrqNumber xrc_srq, u8 syndrome);
  void fail_with_cq(Qp& qp, const Fault& fault);
  // Explains the loss of an unreliable message, unless that would repeat the last explanation.
  void note_drop(const Qp& qp, const std::string& cause);

  // These three are in migration.cpp.
  void load_alternate(const Qp& qp, const PortPath& alternate);
  // Takes the MigReq bit of a packet for a QP that is not migrated. Returns false to drop it.
  bool follow_peer(Qp& qp, u8 port, const Packet& packet);
  void migrate(Qp& qp);  // The QP must be armed.

  // These two are in drain.cpp. The QP has entered SQD, and no client is sending from it.
  void start_drain(Qp& qp, bool announce);
  bool is_draining(const Qp& qp) const;

 private:
  struct Notes {
    bool established = false;
    bool in_error = false;
    bool refused_migration = false;
    bool announces_drain = false;
    PortPath alternate;
    u32 signs_of_life = 0;
    Clock::time_point last_trickle;
    std::string last_drop;
    std::optional<DaemonWire> wire;
    OverdueWatch watch;
  };

  DaemonWire& wire_of(Qp& qp);
  bool claim_sends(Qp& qp);
  static void release_sends(Qp& qp);
  void run_sends(Qp& qp);
  void run_raw_sends(Qp& qp);
  bool fail_over(Qp& qp);
  void end_drain(const Qp& qp);

  bool await_page(Qp& qp);
  void fail_send(Qp& qp);
  void stop(Qp& qp, QpState state);
  bool flush(Qp& qp);
  bool flush_sends(Qp& qp);
  Step complete_receive(Qp& qp, Srq* srq, u8 syndrome);
  bool flush_held_receive(Qp& qp);
  void settle(Cq& cq);
  void report_overrun(Qp& qp);
  void watch_errored(Duration delay);

  Core& core_;
  RouteTable& routes_;
  FrameSender* frame_sender_ = nullptr;
  PageFaults page_faults_{core_};
  std::unordered_map<u32, Notes> notes_;
  std::set<u32> errored_;  // These have a receive queue, to which a post rings no doorbell.
  EventLoop::Handle errored_timer_;
};

}  // namespace uhca::model
