#include "model/card/adapter/adapter.h"

#include "model/shared/clock.h"
#include "model/transport/doorbell.h"

namespace uhca::model {

Adapter::Adapter(Engine& engine, DoorbellPoller& poller, AdapterState& state, Function function)
    : core_{engine, engine.worker(), state, function, EventOutbox(engine.loop())},
      doorbells_(core_, poller, supervisor_, cqs_) {
  engine.network().attach(function, this);
  for (u8 port = 1; port <= port_count(); ++port) port_updated(port);
}

Adapter::~Adapter() { core_.engine.network().attach(function(), nullptr); }

u8 Adapter::port_count() const {
  const Topology& topology = core_.engine.network().topology();
  return topology.is_ethernet ? 1 : topology[node()].port_count();
}

void Adapter::use_guest_memory(GuestMemory* memory) {
  guest_ = memory;
  defer_doorbells(deferring_);
  core_.engine.quiesce(kEveryWorker);
}

void Adapter::defer_doorbells(bool defer) {
  deferring_ = defer;
  core_.state.daemon_only.store(deferring_ || guest_ != nullptr);
  core_.engine.invalidate_caches();
}

void Adapter::reset() {
  // The memory may be gone already, so nothing is flushed.
  qps_.for_each([&](u32 number) {
    core_.state.qps[number].cursor.store({});
    destroy_qp(QpNumber{number});
  });
  dc_targets_.forget_all();
  doorbells_.forget_all();
  srqs_.destroy_all();
  cqs_.destroy_all();
  keys_.destroy_all();
  core_.events.clear();
  core_.state.ports[1].roce = {};
  has_roce_ = false;
  nic_.settings() = {};
}

bool Adapter::dma_read(Iova from, Bytes to) {
  return core_.engine.insist(
             [&] { return model::dma_read(core_.worker, core_.state, from, to); }) == Step::kDone;
}

bool Adapter::dma_write(Iova to, ConstBytes from) {
  return core_.engine.insist(
             [&] { return model::dma_write(core_.worker, core_.state, to, from); }) == Step::kDone;
}

void Adapter::uar_write(u32 uar, u32 offset, u64 stored) {
  ring_doorbell(core_.worker, core_.state, uar, offset, stored);
}

u64 Adapter::clock() const { return device_clock(core_.worker.fabric()); }

void Adapter::destroy_cq(CqNumber cq) {
  doorbells_.forget(cq);
  cqs_.destroy(cq);
}

void Adapter::destroy_srq(SrqNumber srq) {
  const bool xrc = core_.state.srq(srq).config.xrc;
  srqs_.destroy(srq);
  if (!xrc) return;
  // No QP refers to an XRC SRQ, but one may be in the middle of a message to it.
  qps_.for_each([&](u32 number) {
    Qp& qp = core_.state.qps[number];
    const ReceiveCursor cursor = qp.cursor.load();
    if (cursor.holds() && cursor.held_srq() == raw(srq))
      qp.cursor.store(ReceiveCursor::at(cursor.taken()));
  });
}

Result<QpNumber> Adapter::create_qp(const QpConfig& config, const PageList& pages) {
  const bool own_queue = config.receive_source == ReceiveSource::kOwnQueue;
  const u32 receive_bytes = own_queue ? 1U << (config.log_rq_size + config.log_rq_stride) : 0;
  const u64 send_bytes = config.has_send_queue ? u64{MLX5_SEND_WQE_BB} << config.log_sq_size : 0;
  const Record record = own_queue || config.has_send_queue
                            ? TRY(translations_.make_record(config.doorbell_record))
                            : Record{};
  const Ring ring = TRY(translations_.make_ring(pages, receive_bytes + send_bytes));

  std::erase_if(haunted_, [&](u32 number) {
    if (!vacate(core_.state.qps[number])) return false;
    qps_.recycle(number);
    return true;
  });
  const u32 number = TRY(translations_.take_number(qps_, "QPs", ring.pages));

  // The epochs and tallies go on counting, for the sake of workers that resume late.
  Qp& qp = core_.state.qps[number];
  qp.number = number;
  qp.config = config;
  qp.attributes = {};
  qp.ring = ring;
  qp.record = record;
  qp.send_queue_offset = receive_bytes;
  qp.stalled.store(false);
  qp.strict.store(false);
  qp.epoch.fetch_add(1);
  return QpNumber{number};
}

void Adapter::reconfigure_qp(QpNumber number, const QpConfig& config) {
  Qp& qp = core_.state.qp(number);
  const QpConfig old = std::exchange(qp.config, config);
  qp.config.has_send_queue = old.has_send_queue;
  qp.config.receive_source = old.receive_source;
  qp.config.log_sq_size = old.log_sq_size;
  qp.config.log_rq_size = old.log_rq_size;
  qp.config.log_rq_stride = old.log_rq_stride;
  if (config.doorbell_record == old.doorbell_record || config.doorbell_record == Iova{}) return;
  if (const auto record = translations_.make_record(config.doorbell_record)) qp.record = *record;
}

u32* Adapter::special_slot(const Qp& qp) {
  const Service service = qp.config.service;
  if (!is_special(service)) return nullptr;
  return &special_qps_[qp.attributes.port][service == Service::kGsi ? 1 : 0];
}

void Adapter::reset_qp(Qp& qp) {
  receiver_.forget(qp);
  supervisor_.enter_reset(qp);
  routes_.collect_last(qp);
  qp.dynamic.number = 0;
  if (u32* slot = special_slot(qp); slot != nullptr && *slot == qp.number) *slot = 0;
}

bool Adapter::modify_qp(QpNumber number, QpState from, QpState to, const QpAttributes& attributes) {
  Qp& qp = core_.state.qp(number);
  if (to == QpState::kReset) {
    reset_qp(qp);
    return true;
  }
  if (to == QpState::kError) {
    supervisor_.enter_error(qp);
    return true;
  }
  if (qp.state.load() != from) return false;

  routes_.collect_both_ways(qp);
  const QpAttributes old = std::exchange(qp.attributes, attributes);
  if (qp.config.service == Service::kDci && qp.dynamic.number != 0) {
    qp.attributes.path = old.path;
    qp.attributes.remote_qp = old.remote_qp;
  }
  qp.attributes.port = std::clamp<u8>(attributes.port, 1, kMaxPorts);
  qp.attributes.pkey_index %= kHostPkeys;
  if (u32* slot = special_slot(qp)) *slot = qp.number;
  if (to == QpState::kRtr) {
    qp.sequence.store({attributes.receive_psn & kPsnMask});
    qp.starved_at.store(0);
    qp.atomics = {};
  }
  if (from == QpState::kRtr) qp.epoch.fetch_add(1);
  qp.state.store(to);

  if (from >= QpState::kRtr) core_.engine.quiesce(qp.users.take());
  if (to >= QpState::kRtr && transport_of(qp.config.service) != Transport::kUd) {
    routes_.learn_connection(qp);
  }
  if (to == QpState::kRts) alert(core_.worker, core_.state, core_.state.alerted_qps, qp.number);
  return true;
}

QpStatus Adapter::query_qp(QpNumber number) {
  const Qp& qp = core_.state.qp(number);
  const bool started = qp.send.epoch == qp.epoch.load();
  std::array<be32, 2> record{};
  if (qp.record.iova != Iova{}) dma_read(qp.record.iova, writable_bytes_of(record));
  return {.state = qp.state.load(),
          .draining = supervisor_.is_draining(qp),
          .migration = qp.attributes.migration,
          .next_send_psn = started && qp.state.load() >= QpState::kRts
                               ? psn_add(qp.send.head_psn, qp.send.delivered)
                               : qp.attributes.send_psn,
          .next_receive_psn = qp.state.load() >= QpState::kRtr ? qp.sequence.load().psn() : 0,
          .hardware_sq_counter = started ? qp.send.head : u16{0},
          .software_sq_counter = static_cast<u16>(record[MLX5_SND_DBR].value()),
          .hardware_rq_counter = qp.cursor.load().taken(),
          .software_rq_counter = static_cast<u16>(record[MLX5_RCV_DBR].value())};
}

// Returns false while a thread that has been stopped or killed holds the send queue's claim.
bool Adapter::vacate(Qp& qp) {
  if (!claim_queue(core_.worker, core_.state, qp, kDaemon)) return false;
  qp.send.bias.forget();
  qp.send.holder.store(0);
  return true;
}

void Adapter::destroy_qp(QpNumber number) {
  Qp& qp = core_.state.qp(number);
  reset_qp(qp);
  doorbells_.forget(qp);
  for (auto next = core_.groups.begin(); next != core_.groups.end();)
    detach_multicast(number, Gid(next++->first));
  translations_.release(qp.ring.pages);
  qps_.retire(qp.number);
  if (vacate(qp)) {
    qps_.recycle(qp.number);
  } else {
    haunted_.push_back(qp.number);
  }
}

QCounts Adapter::read_counters(u8 set, bool clear) {
  core_.engine.collect_traffic();
  QCounts counts{};
  std::ranges::transform(core_.state.counter_sets[set], counts.begin(), [clear](auto& counter) {
    return clear ? counter.exchange(0) : counter.load();
  });
  return counts;
}

void Adapter::attach_multicast(QpNumber qp, const Gid& group) {
  core_.groups[group].insert(raw(qp));
  core_.engine.groups_changed();
}

void Adapter::detach_multicast(QpNumber qp, const Gid& group) {
  const auto found = core_.groups.find(group);
  if (found == core_.groups.end() || found->second.erase(raw(qp)) == 0) return;
  if (found->second.empty()) core_.groups.erase(found);
  core_.engine.groups_changed();
  core_.engine.quiesce(core_.state.qp(qp).users.take());
}

void Adapter::resume_after_fault(u32 token, bool for_requester, bool failed) {
  if (const Qp* qp = supervisor_.page_faults().resume(token, for_requester, failed))
    alert(core_.worker, core_.state, core_.state.alerted_qps, qp->number);
}

void Adapter::serve_alerts() {
  AdapterState& state = core_.state;
  doorbells_.take_requests();
  state.alerted_qps.drain([&](u32 number) { supervisor_.service(state.qps[number]); });
  state.alerted_srqs.drain([&](u32 number) { srqs_.review(number); });
  state.alerted_cqs.drain([&](u32 number) { cqs_.review(number); });
}

void Adapter::revisit_stalled() {
  core_.state.stalled.drain([&](u32 number) { supervisor_.revisit(core_.state.qps[number]); });
  core_.state.raised.drain([&](u32 number) { cqs_.review(number); });
}

void Adapter::collect_traffic() {
  if (routes_.empty()) return;
  qps_.for_each([&](u32 number) { routes_.collect(core_.state.qps[number]); });
  routes_.collect_datagrams();
}

void Adapter::recover() {
  core_.state.alerted_qps.repair();
  core_.state.alerted_srqs.repair();
  core_.state.alerted_cqs.repair();
  core_.state.stalled.repair();
  core_.state.raised.repair();
  cqs_.review_all();
  serve_alerts();
}

}  // namespace uhca::model
