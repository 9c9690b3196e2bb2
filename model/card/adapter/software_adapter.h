// An Adapter, put together from its tables, its supervisor and its receiver.
#pragma once

#include "model/card/adapter/adapter.h"
#include "model/card/adapter/cq_table.h"
#include "model/card/adapter/key_table.h"
#include "model/card/adapter/srq_table.h"
#include "model/transport/privileged/receiver.h"

namespace uhca::model {

class SoftwareAdapter final : public Adapter, private Endpoint {
 public:
  SoftwareAdapter(Engine& engine, AdapterState& state, NodeId node);
  ~SoftwareAdapter() override;

  NodeId node() const override { return core_.node; }
  void set_listener(AdapterListener* listener) override { core_.events.set_listener(listener); }
  void use_guest_memory(GuestMemory* memory) override;
  void reset() override;
  void defer_doorbells(bool defer) override;

  bool dma_read(Iova from, Bytes to) override;
  bool dma_write(Iova to, ConstBytes from) override;
  void uar_write(u32 uar, u32 offset, u64 stored) override;
  u64 clock() const override;
  Bytes device_memory() override { return core_.state.device_memory; }

  Result<CqNumber> create_cq(const CqConfig& config, const PageList& ring) override {
    return cqs_.create(config, ring);
  }
  Result<> resize_cq(CqNumber cq, const CqConfig& config, const PageList& ring) override {
    return cqs_.resize(cq, config, ring);
  }
  void moderate_cq(CqNumber cq, CqModeration moderation) override { cqs_.moderate(cq, moderation); }
  u32 cq_producer_counter(CqNumber cq) override {
    return core_.state.cq(cq).claim.word.load().counter();
  }
  void destroy_cq(CqNumber cq) override { cqs_.destroy(cq); }

  Result<SrqNumber> create_srq(const SrqConfig& config, const PageList& ring) override {
    return srqs_.create(config, ring);
  }
  void arm_srq(SrqNumber srq, u16 limit) override { srqs_.arm(srq, limit); }
  u16 srq_limit(SrqNumber srq) override { return core_.state.srq(srq).limit.load(); }
  void destroy_srq(SrqNumber srq) override;

  Result<QpNumber> create_qp(const QpConfig& config, const PageList& ring) override;
  void reconfigure_qp(QpNumber qp, const QpConfig& config) override;
  bool modify_qp(QpNumber qp, QpState from, QpState to, const QpAttributes& attributes) override;
  QpStatus query_qp(QpNumber qp) override;
  void destroy_qp(QpNumber qp) override;

  void attach_multicast(QpNumber qp, const Gid& group) override;
  void detach_multicast(QpNumber qp, const Gid& group) override;

  Result<u32> create_key(const KeyConfig& config, ConstBytes translation) override {
    return keys_.create(config, translation);
  }
  KeyConfig query_key(u32 index) override { return core_.state.keys[index].config; }
  void destroy_key(u32 index) override { keys_.destroy(index); }

  // The machine calls these.
  GuestMemory* guest() const { return guest_; }
  RouteTable& routes() { return routes_; }
  KeyTable& keys() { return keys_; }
  void serve_alerts();
  void revisit_stalled();
  void collect_traffic();
  void recover();  // A worker has stopped or died in the middle of something.

 private:
  void receive(u8 port, const Packet& packet) override;
  void port_updated(u8 port) override;
  void port_event(u8 port, PortEvent event) override { core_.events.port(port, event); }

  void reset_qp(Qp& qp);
  bool vacate(Qp& qp);
  u32* special_slot(const Qp& qp);

  Core core_;
  Translations translations_{core_};
  KeyTable keys_{core_, translations_};
  CqTable cqs_{core_, translations_};
  SrqTable srqs_{core_, translations_};
  RouteTable routes_{core_};
  Supervisor supervisor_{core_, routes_};
  Receiver receiver_{core_, supervisor_};

  NumberPool qps_{0x10, 1 << kLogMaxQps};
  std::vector<u32> haunted_;  // A thread is still in the send queues of these destroyed QPs.
  std::array<std::array<u32, 2>, kMaxPorts + 1> special_qps_{};
  std::map<Gid, std::set<u32>> groups_;
  GuestMemory* guest_ = nullptr;
  bool deferring_ = false;
};

}  // namespace uhca::model
