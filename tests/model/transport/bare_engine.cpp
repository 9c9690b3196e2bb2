#include "tests/model/transport/bare_engine.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <stdexcept>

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
  create_key(kDeviceMemoryBytes);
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

void BareEngine::revoke(Worker& worker) const {
  arena_->fabric().generation.fetch_add(1);
  worker.drop_lease();
}

u32 BareEngine::create_key(u64 length) {
  Key& key = adapter_->keys[keys_];
  key.config = {.mode = KeyMode::kDeviceMemory,
                .local_write = true,
                .remote_read = true,
                .remote_write = true,
                .remote_atomic = true,
                .length = length};
  key.usable.store(true);
  return keys_++ << 8;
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

Srq& BareEngine::create_srq(bool xrc) {
  Srq& srq = adapter_->srqs[objects_++];
  srq.config = {.log_size = kLogDepth, .xrc = xrc};
  srq.ring.direct = allocate_page();
  srq.record.direct = allocate_page();
  for (u32 index = 0; index < kDepth; ++index) {
    u8* wqe = arena_->at(srq.ring.direct) + (index << srq.config.log_stride);
    store_be<u16>(wqe + offsetof(mlx5_wqe_srq_next_seg, next_wqe_index), (index + 1) % kDepth);
  }
  srq.usable.store(true);
  return srq;
}

Qp& BareEngine::create_qp(Cq* cq, Srq* srq) {
  const CqNumber completions{adapter_->number_of(cq != nullptr ? *cq : create_cq())};
  Qp& qp = adapter_->qps[objects_];
  qp.number = objects_++;
  qp.config = {.receive_source = srq != nullptr ? ReceiveSource::kSrq : ReceiveSource::kOwnQueue,
               .log_sq_size = kLogDepth,
               .log_rq_size = kLogDepth,
               .uar = kFirstUar,
               .send_cq = completions,
               .receive_cq = completions,
               .srq = SrqNumber{srq != nullptr ? adapter_->number_of(*srq) : 0}};
  qp.attributes = {.remote_read = true,
                   .remote_write = true,
                   .remote_atomic = true,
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
  revoke(stopped);
  qp.receive_epoch.fetch_add(1);
  qp.cursor.store({});
  qp.sequence.store({psn});
  qp.state.store(QpState::kRts);
}

// Returns the counter's old value.
u32 BareEngine::advance_record(const Record& record, u32 index) const {
  u8* word = arena_->at(record.direct) + index * sizeof(u32);
  const u32 counter = load_be<u32>(word);
  store_be<u32>(word, (counter + 1) & 0xffff);
  return counter;
}

void BareEngine::post_receive(Qp& qp, u64 address, u32 length) const {
  if (qp.config.receive_source == ReceiveSource::kSrq)
    return post_receive(adapter_->srq(qp.config.srq), address, length);
  auto* ring = reinterpret_cast<mlx5_wqe_data_seg*>(arena_->at(qp.ring.direct));
  mlx5dv_set_data_seg(&ring[advance_record(qp.record, MLX5_RCV_DBR) % kDepth], length, kMemoryKey,
                      address);
}

void BareEngine::post_receive(Srq& srq, u64 address, u32 length) const {
  auto* ring = reinterpret_cast<mlx5_wqe_data_seg*>(arena_->at(srq.ring.direct));
  mlx5dv_set_data_seg(&ring[advance_record(srq.record, 0) % kDepth * 2 + 1], length, kMemoryKey,
                      address);
}

// An atomic adds one.
void BareEngine::post(Qp& qp, const BareWork& work) const {
  const u32 counter = advance_record(qp.record, MLX5_SND_DBR);
  u8* wqe = arena_->at(qp.ring.direct) + qp.send_queue_offset + counter % kDepth * MLX5_SEND_WQE_BB;
  u8* next = wqe + sizeof(mlx5_wqe_ctrl_seg);
  const auto append = [&](auto segment) { next = std::ranges::copy(bytes_of(segment), next).out; };
  if (work.opcode != MLX5_OPCODE_SEND)
    append(mlx5_wqe_raddr_seg{big_endian(work.remote), big_endian(work.rkey)});
  if (work.opcode == MLX5_OPCODE_ATOMIC_FA) append(mlx5_wqe_atomic_seg{big_endian(u64{1})});
  if (work.length != 0) {
    append(
        mlx5_wqe_data_seg{big_endian(work.length), big_endian(work.lkey), big_endian(work.local)});
  }
  mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(wqe), counter, work.opcode, 0, qp.number,
                      work.flags, (next - wqe) / 16, 0, 0);
}

// This chooses between the two ways in as a program's UAR does.
void BareEngine::ring(Worker& worker, Qp& qp) const {
  Connection* connection = find_connection(worker, kAdapter, qp.number);
  if (connection != nullptr && !worker.inside()) return ring_connection(worker, *connection);
  ring_doorbell(worker, *adapter_, kFirstUar, hw::kUarSendDoorbell,
                big_endian(u64{qp.number} << 8));
}

std::vector<BareCompletion> BareEngine::poll(Cq& cq) const {
  const auto* ring = reinterpret_cast<mlx5_err_cqe*>(arena_->at(cq.ring.direct));
  std::vector<BareCompletion> found;
  while (true) {
    const u32 consumed = load_be<u32>(arena_->at(cq.record.direct));
    const mlx5_err_cqe& cqe = ring[consumed % kDepth];
    const u8 opcode = cqe.op_own >> 4;
    if (opcode == MLX5_CQE_INVALID || (cqe.op_own & 1) != consumed / kDepth % 2) return found;
    found.push_back({opcode, opcode >= MLX5_CQE_REQ_ERR ? cqe.syndrome : u8{0},
                     big_endian(cqe.wqe_counter), big_endian(cqe.s_wqe_opcode_qpn) & 0xffffff});
    advance_record(cq.record, 0);
  }
}

void BareEngine::exchange(Worker& worker, Qp& qp, u32 messages) const {
  for (u32 message = 0; message < messages; ++message) {
    post_receive(qp);
    post(qp);
    ring(worker, qp);
    poll(cq_of(qp));
  }
}

}  // namespace uhca::test
