// What the daemon's parts of an adapter share.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "base/event_loop.h"
#include "base/range_allocator.h"
#include "model/network/fabric.h"
#include "model/transport/privileged/listener.h"
#include "model/transport/rings/send_queue.h"

namespace uhca::model {

class RouteTable;

// The daemon's own means of running the engine, for all adapters.
class Engine {
 public:
  virtual EventLoop& loop() = 0;
  virtual Fabric& network() = 0;
  virtual Worker& worker() = 0;
  virtual void quiesce(WorkerSet workers) = 0;
  virtual RangeAllocator& stage_space(u32 window) = 0;
  virtual RouteTable* routes_of(PortId port) = 0;  // It is null if the port has no adapter yet.
  virtual void collect_traffic() = 0;  // This brings every adapter's counters up to date.
  virtual void groups_changed() = 0;   // A multicast group has gained or lost a member.
  // The error's message is the cause. Nothing changes unless the WQE succeeds.
  virtual Result<> execute_umr(const AdapterState& adapter, const Qp& qp, Wqe wqe) = 0;
  virtual void explain(NodeId host, const std::string& cause) = 0;

  // Takes a step under a fresh lease. Unlike a client, the daemon need not accept kBusy: it can
  // make the holder of a claim let go.
  template <class Action>
  Step insist(Action action) {
    constexpr int kMostAttempts = 1000;
    Step step = Step::kRevoked;
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      worker().enter_afresh();
      step = action();
      worker().leave();
      if (step == Step::kBusy) {
        quiesce(worker().rival);
      } else if (step != Step::kRevoked) {
        break;
      }
    }
    return step;
  }

  // Has every worker check again what it has cached. quiesce() does this too.
  void invalidate_caches() { worker().fabric().generation.fetch_add(1); }

 protected:
  ~Engine() = default;
};

// Holds an adapter's events back until the event loop can deliver them.
class EventOutbox {
 public:
  explicit EventOutbox(EventLoop& loop) : loop_(loop) {}

  void set_listener(AdapterListener* listener) { listener_ = listener; }
  void completion(CqNumber cq);
  void queue(QueueEvent event, u32 number);
  void port(u8 port, PortEvent event);
  void page_fault(const PageFault& fault);
  void clear() { pending_.clear(); }

 private:
  void post(std::function<void(AdapterListener&)> event);

  EventLoop& loop_;
  AdapterListener* listener_ = nullptr;
  std::vector<std::function<void(AdapterListener&)>> pending_;
  EventLoop::Handle delivery_;
};

struct Core {
  Engine& engine;
  Worker& worker;
  AdapterState& state;
  Function function;
  EventOutbox events;
  std::map<Gid, std::set<u32>> groups;  // These QPs are attached to each multicast group.

  PortId port_of(const Qp& qp) const { return function.port(qp.attributes.port); }
  void transmit(const Qp& qp, Packet packet) const;
  std::string name_of(const Qp& qp) const;  // An example is "host0 QP 0x1a".
  void explain(const Qp& qp, const std::string& cause) const;
  void explain(const std::string& cause) const { engine.explain(function.node, cause); }
};

}  // namespace uhca::model
