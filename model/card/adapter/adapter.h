// One adapter's transport hardware, as its firmware controls it. Only the daemon has one.
#pragma once

#include "model/card/adapter/cq_table.h"
#include "model/card/adapter/dc_targets.h"
#include "model/card/adapter/doorbell_watch.h"
#include "model/card/adapter/key_table.h"
#include "model/card/adapter/srq_table.h"
#include "model/card/nic/nic.h"
#include "model/transport/privileged/receiver.h"

namespace uhca::model {

// The memory of a virtual machine, which only the daemon can reach and whose mappings may change
// without notice.
class GuestMemory {
 public:
  virtual ~GuestMemory() = default;

  // Returns the bytes from `iova` to the end of its page or further, or none if the IOMMU refuses.
  virtual Bytes translate(Iova iova, bool write) = 0;
};

// Firmware checks each command against its own records first. The calls here and in the tables fail
// only when a table is full (ENOMEM) or a ring or doorbell record is not mapped (EFAULT). Once a
// call that takes away access has returned, no process touches the memory concerned, even one that
// was stopped midway.
class Adapter final : private Endpoint {
 public:
  Adapter(Engine& engine, DoorbellPoller& poller, AdapterState& state, Function function);
  ~Adapter() override;

  Function function() const { return core_.function; }
  NodeId node() const { return function().node; }
  u8 port_count() const;
  void set_listener(AdapterListener* listener) { core_.events.set_listener(listener); }
  void use_guest_memory(GuestMemory* memory);  // Null goes back to processes.
  void reset();                                // This destroys every object.

  // While set, a doorbell only takes note, and the daemon does the work afterwards.
  void defer_doorbells(bool defer);
  // Such a port shares its LID with others, so a MAD for QP1 finds it only by its GID.
  void require_grh(bool required) { requires_grh_ = required; }
  void act_as_virtual_function(bool is_virtual) { is_virtual_ = is_virtual; }

  bool dma_read(Iova from, Bytes to);
  bool dma_write(Iova to, ConstBytes from);

  // Serves a send or CQ doorbell that arrives through the BAR. `stored` holds the bytes of the
  // store.
  void uar_write(u32 uar, u32 offset, u64 stored);
  u64 clock() const;
  Bytes device_memory() { return core_.state.device_memory; }

  KeyTable& keys() { return keys_; }
  CqTable& cqs() { return cqs_; }
  SrqTable& srqs() { return srqs_; }
  DcTargets& dc_targets() { return dc_targets_; }
  Nic& nic() { return nic_; }
  void destroy_cq(CqNumber cq);
  void destroy_srq(SrqNumber srq);  // It also takes the SRQ from any QP that is using it.

  // QP0 and QP1 have ordinary numbers, and become a port's special QPs by their service in INIT.
  Result<QpNumber> create_qp(const QpConfig& config, const PageList& ring);
  // Takes the fields of the configuration that RESET to INIT sets again. The ring stays.
  void reconfigure_qp(QpNumber qp, const QpConfig& config);
  // Returns false if an error moved the QP out of `from` first. It can always enter RESET or ERROR.
  bool modify_qp(QpNumber qp, QpState from, QpState to, const QpAttributes& attributes);
  // Each of these three follows the modify_qp() that it belongs to.
  void load_alternate_path(QpNumber qp, const PortPath& path) {
    supervisor_.load_alternate(core_.state.qp(qp), path);
  }
  void migrate_qp(QpNumber qp) { supervisor_.migrate(core_.state.qp(qp)); }
  void drain_qp(QpNumber qp, bool announce) {
    supervisor_.start_drain(core_.state.qp(qp), announce);
  }
  QpStatus query_qp(QpNumber qp);
  void destroy_qp(QpNumber qp);

  // Takes the driver's answer to the page fault that had this token.
  void resume_after_fault(u32 token, bool for_requester, bool failed);

  QCounts read_counters(u8 set, bool clear);

  void attach_multicast(QpNumber qp, const Gid& group);
  void detach_multicast(QpNumber qp, const Gid& group);

  // An Ethernet function takes RoCE packets only while RoCE is enabled. reset() undoes both.
  void enable_roce(bool enabled) { has_roce_ = enabled; }
  bool has_roce() const { return has_roce_; }
  void set_roce_address(u32 index, const RoceAddress& address);
  const RoceAddress& roce_address(u32 index) const { return core_.state.ports[1].roce.at(index); }

  // The machine calls these.
  GuestMemory* guest() const { return guest_; }
  RouteTable& routes() { return routes_; }
  void serve_alerts();
  void revisit_stalled();
  void collect_traffic();
  void recover();  // A worker has stopped or died in the middle of something.

 private:
  void receive(u8 port, const Packet& packet) override;
  void port_updated(u8 port) override;
  void port_event(u8 port, PortEvent event) override { core_.events.port(port, event); }
  bool is_virtual_function() const override { return is_virtual_; }

  // These are in reception.cpp, with receive() and port_updated().
  bool takes_as_roce(const Encapsulation& link, const Gid* group) const;
  void receive_roce_frame(const Packet& frame);
  void receive_frame(const Packet& packet);
  void receive_for_group(u8 port, const Packet& packet);
  void receive_for_qp(u8 port, const Packet& packet);

  void reset_qp(Qp& qp);
  bool vacate(Qp& qp);
  bool has_gsi(u8 port) const override { return special_qps_[port][1] != 0; }
  u32* special_slot(const Qp& qp);

  Core core_;
  Translations translations_{core_};
  KeyTable keys_{core_, translations_};
  CqTable cqs_{core_, translations_};
  SrqTable srqs_{core_, translations_};
  RouteTable routes_{core_};
  Supervisor supervisor_{core_, routes_};
  Receiver receiver_{core_, supervisor_};
  DcTargets dc_targets_{*this, core_, receiver_};
  DoorbellWatch doorbells_;
  Nic nic_{core_, supervisor_};

  NumberPool qps_{0x10, 1 << kLogMaxQps};
  std::vector<u32> haunted_;  // A thread is still in the send queues of these destroyed QPs.
  std::array<std::array<u32, 2>, kMaxPorts + 1> special_qps_{};
  GuestMemory* guest_ = nullptr;
  bool deferring_ = false;
  bool requires_grh_ = false;
  bool is_virtual_ = false;
  bool has_roce_ = false;
  std::string last_bad_frame_;
};

}  // namespace uhca::model
