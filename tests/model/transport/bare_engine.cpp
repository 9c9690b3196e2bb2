#include "tests/model/transport/bare_engine.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <stdexcept>

#include "hw/doorbell.h"
#include "model/transport/doorbell.h"
#include "model/transport/route.h"

namespace uhca::test {

using namespace model;

namespace {

constexpr u32 kAdapter = 1;
constexpr u32 kWindow = 1;
constexpr Lid kLid{1};
constexpr u16 kPkey = 0xffff;
constexpr u8 kLogDepth = 4;  // Every queue has this depth, and so fits in a page.
constexpr u32 kDepth = 1 << kLogDepth;
constexpr u32 kMemoryKey = 0x1000;

void ensure(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(std::string(what) + " failed");
}

std::unique_ptr<Arena> make_arena() {
  Fd file(memfd_create("bare-engine", MFD_CLOEXEC));
  Fd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  ensure(file && wake && ftruncate(file.get(), window_start(kMaxWindows)) == 0, "making an arena");
  auto arena = Arena::open(std::move(file), std::move(wake));
  ensure(arena.has_value(), "opening the arena");
  return std::move(*arena);
}

}  // namespace

BareEngine::BareEngine(bool daemon_forces_barriers)
    : arena_(make_arena()), adapter_(arena_->adapter(kAdapter)) {
  FabricState& fabric = arena_->fabric();
  fabric.generation.store(1);
  fabric.forces_barriers = daemon_forces_barriers;
  fabric.processes[kWindow].store(getpid());

  adapter_->index = kAdapter;
  adapter_->ports[1] = {.lid = kLid, .mtu = 5, .pkeys = {kPkey}};
  const RouteKey loopback = route_key({}, {.dlid = kLid});
  route_bucket(*adapter_, loopback)[0].route.store(
      {.key = std::bit_cast<u64>(loopback), .adapter = kAdapter, .port = 1, .mtu = 5});

  // Messages land in the adapter's own memory, which needs no page table.
  Key& key = adapter_->keys[kMemoryKey >> 8];
  key.config = {.mode = KeyMode::kDeviceMemory, .local_write = true, .length = kPageSize};
  key.usable.store(true);
}

// Queues lie in the room of an adapter that does not exist.
ArenaAddress BareEngine::allocate_page() {
  return ArenaAddress{(kAdapter + 1) * kAdapterBytes + pages_++ * kPageSize};
}

std::unique_ptr<Worker> BareEngine::create_worker(bool accepts_barriers) const {
  auto worker = Worker::create(*arena_, kWindow, nullptr, accepts_barriers);
  ensure(worker != nullptr, "creating a worker");
  return worker;
}

void BareEngine::withdraw_permit(Worker& worker) const {
  arena_->fabric().generation.fetch_add(1);
  worker.forfeit();
}

Cq& BareEngine::create_cq() {
  Cq& cq = adapter_->cqs[objects_++];
  cq.config = {.log_size = kLogDepth};
  cq.ring.direct = allocate_page();
  cq.record.direct = allocate_page();
  for (auto& cqe : std::span(reinterpret_cast<mlx5_cqe64*>(arena_->at(cq.ring.direct)), kDepth)) {
    cqe.op_own = MLX5_CQE_INVALID << 4;
  }
  cq.status.store(CqStatus::kReady);
  return cq;
}

Srq& BareEngine::create_xrc_srq() {
  Srq& srq = adapter_->srqs[objects_++];
  srq.config = {.log_size = kLogDepth, .xrc = true};
  srq.ring.direct = allocate_page();
  srq.record.direct = allocate_page();
  for (u32 index = 0; index < kDepth; ++index) {
    u8* wqe = arena_->at(srq.ring.direct) + (index << srq.config.log_stride);
    store_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), (index + 1) % kDepth);
  }
  srq.usable.store(true);
  return srq;
}

Qp& BareEngine::create_xrc_target() {
  Qp& qp = create_qp();
  qp.config.service = Service::kXrc;
  qp.config.receive_source = ReceiveSource::kXrcSrq;
  return qp;
}

Qp& BareEngine::create_qp() {
  const CqNumber cq{static_cast<u32>(&create_cq() - adapter_->cqs.data())};
  Qp& qp = adapter_->qps[objects_];
  qp.number = objects_++;
  qp.config = {.log_sq_size = kLogDepth,
               .log_rq_size = kLogDepth,
               .uar = kFirstUar,
               .send_cq = cq,
               .receive_cq = cq};
  qp.attributes = {.remote_write = true,
                   .rnr_retry = kEndlessRnrRetry,
                   .remote_qp = QpNumber{qp.number},
                   .path = {.dlid = kLid}};
  qp.ring.direct = allocate_page();
  qp.record.direct = allocate_page();
  qp.send_queue_offset = kDepth << qp.config.log_rq_stride;
  qp.state.store(QpState::kRts);
  return qp;
}

void BareEngine::reconnect(Qp& qp, u32 psn, Worker& stopped) const {
  qp.state.store(QpState::kReset);
  withdraw_permit(stopped);
  qp.receive_epoch.fetch_add(1);
  qp.cursor.store({});
  qp.sequence.store({.psn = psn & kPsnMask});
  qp.state.store(QpState::kRts);
}

u32 BareEngine::expected_psn(const Qp& qp) { return qp.sequence.load().psn; }

// Returns the counter's old value.
u32 BareEngine::advance_record(const Record& record, u32 index) const {
  u8* word = arena_->at(record.direct) + index * sizeof(u32);
  const u32 counter = load_be<u32>(word);
  store_be<u32>(word, (counter + 1) & 0xffff);
  return counter;
}

void BareEngine::post_receive(Qp& qp) const {
  // The driver has polled every completion so far.
  const Cq& cq = adapter_->cq(qp.config.receive_cq);
  store_be<u32>(arena_->at(cq.record.direct), cq.claim.word.load().counter);
  auto* ring = reinterpret_cast<mlx5_wqe_data_seg*>(arena_->at(qp.ring.direct));
  mlx5dv_set_data_seg(&ring[advance_record(qp.record, MLX5_RCV_DBR) % kDepth], 8, kMemoryKey, 0);
}

void BareEngine::post_receive(Srq& srq) const { advance_record(srq.record, 0); }

void BareEngine::post_send(Qp& qp) const {
  const u32 counter = advance_record(qp.record, MLX5_SND_DBR);
  u8* wqe = arena_->at(qp.ring.direct) + qp.send_queue_offset + counter % kDepth * MLX5_SEND_WQE_BB;
  mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(wqe), counter, MLX5_OPCODE_SEND, 0,
                      qp.number, 0, 2, 0, 0);
  store_be<u32>(wqe + sizeof(mlx5_wqe_ctrl_seg), MLX5_INLINE_SEG | 8);
}

// This chooses between the two ways in as a UAR of model/bus does.
void BareEngine::ring(Worker& worker, Qp& qp) const {
  Lane* lane = find_lane(worker, kAdapter, qp.number);
  if (lane != nullptr && !worker.inside()) return ring_lane(worker, *lane);
  ring_doorbell(worker, *adapter_, kFirstUar, hw::kUarSendDoorbell,
                big_endian(u64{qp.number} << 8));
}

bool BareEngine::start_running(Worker& worker, Qp& qp) const {
  return take_queue(worker, *adapter_, qp);
}

void BareEngine::write_nothing(Worker& worker, Qp& qp, u32 psn) const {
  const Buffer nothing;
  const Request request{.transport = Transport::kRc,
                        .operation = Operation::kWrite,
                        .first = true,
                        .last = true,
                        .port = 1,
                        .pkey = kPkey,
                        .psn = psn,
                        .packets = 1,
                        .buffer = &nothing};
  Response response{};
  respond(worker, *adapter_, qp, request, response);
}

u16 BareEngine::consume_receive(Worker& worker, Qp& qp, Srq& srq) const {
  Receive receive;
  ensure(next_receive(worker, *adapter_, qp, &srq, receive) == Step::kDone, "taking a receive");
  qp.cursor.store(receive.after);
  return receive.counter;
}

void BareEngine::complete(Worker& worker, Qp& qp, Cq& cq, bool error) const {
  Completion completion{};
  completion.start(error ? MLX5_CQE_RESP_ERR : MLX5_CQE_RESP_SEND, 0, 0, qp.number, 0);
  if (!error) completion.cqe.op_own |= kSolicitedCqe;
  const Sequence before = qp.sequence.load();
  const Sequence after{.psn = psn_add(before.psn, 1) & kPsnMask};
  CqWriter writer(worker, *adapter_, cq);
  if (writer.open() == Step::kDone)
    writer.publish(completion, {qp.number, before, after, {}}, true);
}

u32 BareEngine::visible_completions(const Cq& cq) const {
  return std::ranges::count_if(
      std::span(reinterpret_cast<mlx5_cqe64*>(arena_->at(cq.ring.direct)), kDepth),
      [](const mlx5_cqe64& cqe) { return cqe.op_own >> 4 != MLX5_CQE_INVALID; });
}

bool BareEngine::owes_solicited_event(Worker& daemon, Cq& cq) const {
  CqWriter writer(daemon, *adapter_, cq);
  ensure(writer.open() == Step::kDone, "taking a CQ's claim");
  writer.close();
  return event_due(cq, {.solicited_only = 1, .armed = 1}, writer.producer());
}

bool BareEngine::take_over(Worker& daemon, Qp& qp) const {
  return become(daemon, *adapter_, qp, kDaemonRunner);
}

void BareEngine::settle(Worker& daemon, Srq& srq) const {
  ensure(settle_srq(daemon, *adapter_, srq) == Step::kDone, "taking an SRQ's claim");
}

bool BareEngine::is_kept(const Qp& qp) { return (qp.send.runner.load() & kKeptRunner) != 0; }
bool BareEngine::is_kept(const Cq& cq) { return cq.claim.word.load().holder != 0; }

}  // namespace uhca::test
