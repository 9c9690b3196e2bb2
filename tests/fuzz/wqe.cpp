// Any WQEs, on the send queue of any transport, and any receives for them. A WQE starts as a sound
// one that names real keys and addresses, and the input then changes whichever bytes it likes.
#include "device/hca.h"
#include "hw/layout/qp.h"
#include "model/card/card.h"
#include "model/network/fabric.h"
#include "tests/fuzz/target.h"
#include "verbs/keys/key.h"
#include "verbs/queues/qp.h"

namespace uhca::fuzz {
namespace {

using verbs::QpType;

constexpr u32 kRegionBytes = 2 * kPageSize;
constexpr u32 kGuardBytes = 1000;  // A region thus shares pages with its guards.
constexpr u8 kUntouched = 0x5a;
constexpr u32 kAccessKey = 0x1234;  // This is the Q_Key too.
constexpr u32 kRemoteRights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

// Only the first region may change. The second is read-only, and the third is another PD's.
struct Host {
  Host() {
    require(fabric.manage_statically().has_value(), "the fabric comes up");
    machine->on_explanation([this](model::NodeId, std::string_view) { ++explanations; });
    card =
        model::Card::create(*loop, *machine, fabric, {fabric.topology().first_host()}, {}).value();
    hca = device::Hca::open(*loop, card->open_bus().value(), "uhca0",
                            [](std::string_view, pid_t) {}, {})
              .value();
    context = verbs::Context::open(hca->host()).value();
    lid = hca->host().query_port(1).value().lid;
    for (auto& pd : pds) pd = verbs::Pd::create(*context).value();
    xrcd = verbs::Xrcd::open(*context, {.open_flags = O_CREAT}).value();
    for (u32 i = 0; i < regions.size(); ++i) {
      const u32 rights =
          i == 1 ? u32{IBV_ACCESS_REMOTE_READ} : IBV_ACCESS_LOCAL_WRITE | kRemoteRights;
      regions[i] = verbs::Mr::create(*pds[i / 2], region(i), address(i), rights).value();
    }
  }

  static u64 offset(u32 i) { return kGuardBytes + u64{i} * (kRegionBytes + kGuardBytes); }
  static u64 address(u32 i) { return 0x10000 + offset(i); }
  Bytes region(u32 i) { return Bytes(memory).subspan(offset(i), kRegionBytes); }

  alignas(kPageSize) std::array<u8, 7 * kPageSize> memory{};
  u32 explanations = 0;
  u16 lid = 0;
  std::unique_ptr<EventLoop> loop = EventLoop::create().value();
  model::Fabric fabric{*loop, model::default_topology()};
  std::unique_ptr<model::Machine> machine = model::Machine::create(*loop, fabric).value();
  std::unique_ptr<model::Card> card;
  std::unique_ptr<device::Hca> hca;
  std::unique_ptr<verbs::Context> context;
  std::array<std::unique_ptr<verbs::Pd>, 2> pds;
  std::unique_ptr<verbs::Xrcd> xrcd;
  std::array<std::unique_ptr<verbs::Mr>, 3> regions;
};

// A sender, and a receiver that is connected to it.
class Trial {
 public:
  Trial(Host& host, ConstBytes input) : host_(host), input_(input) {
    static constexpr std::array kTypes{
        std::pair(QpType::kRc, QpType::kRc), std::pair(QpType::kUc, QpType::kUc),
        std::pair(QpType::kUd, QpType::kUd), std::pair(QpType::kXrcSend, QpType::kXrcReceive),
        std::pair(QpType::kDci, QpType::kDct)};
    const auto [sends, receives] = kTypes[next() % kTypes.size()];
    verbs::Context& context = *host.context;
    verbs::Pd* pd = host.pds[0].get();
    const bool xrc = sends == QpType::kXrcSend;
    window_ = verbs::Mw::create(*pd, next() % 2 == 0 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2).value();
    // No overrun can then end a flush that would go on for ever.
    for (auto* cq : {&send_cq_, &receive_cq_})
      *cq = verbs::Cq::create(context, {.entries = 127, .ignore_overrun = true}).value();
    if (xrc || sends == QpType::kDci || (sends != QpType::kUc && next() % 2 == 0)) {
      srq_ = verbs::Srq::create(context, {pd, 15, 3, xrc ? host.xrcd.get() : nullptr,
                                          xrc ? receive_cq_.get() : nullptr})
                 .value();
    }
    sender_ = verbs::Qp::create(context, {sends,
                                          pd,
                                          send_cq_.get(),
                                          receive_cq_.get(),
                                          nullptr,
                                          nullptr,
                                          {1U << next() % 5, 0, 1, 0},
                                          false,
                                          false})
                  .value();
    receiver_ = verbs::Qp::create(context, {receives,
                                            pd,
                                            receive_cq_.get(),
                                            receive_cq_.get(),
                                            srq_.get(),
                                            host.xrcd.get(),
                                            {0, srq_ ? 0 : 8U, 0, 4}})
                    .value();
    connect(*receiver_, *sender_);
    connect(*sender_, *receiver_);
    sender_->hand_to_program(queue_);
  }

  void run() {
    const u8 lie = next();
    const auto excess = static_cast<int8_t>(next());
    const u32 explained = host_.explanations;
    for (u32 count = next() % 8; count != 0; --count) post_receive();
    while (!input_.empty() && posted_ < queue_.sq.wqe_cnt) post_send();
    // The record may announce less than was written, or more, or far more than the ring holds.
    if (lie >= 0xc0) posted_ += lie % 2 == 0 ? excess : excess % 4;
    store_be<u32>(reinterpret_cast<u8*>(queue_.dbrec + MLX5_SND_DBR), posted_);
    host_.context->uar().trap->write64(hw::kUarSendDoorbell,
                                       big_endian(u64{raw(sender_->number())} << 8));
    for (int turn = 0; turn < 20; ++turn) host_.loop->run_once({});
    require(sender_->modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE).has_value(), "a QP can stop");

    if (posted_ > queue_.sq.wqe_cnt) return;
    const hw::Reply reply =
        hw::Command<hw::QueryQpIn>().about(sender_->number()).run(host_.hca->host()).value();
    require(hw::Qpc::HwSqWqebbCounter::get(hw::QueryQpOut::Qpc::of(reply)) == posted_,
            "the card retires what the record announces, and no more");
    mlx5dv_cq cq{};
    send_cq_->hand_to_program(cq);
    for (const mlx5_err_cqe& cqe : std::span(static_cast<mlx5_err_cqe*>(cq.buf), cq.cqe_cnt)) {
      if (cqe.op_own >> 4 == MLX5_CQE_REQ_ERR && cqe.syndrome != MLX5_CQE_SYNDROME_WR_FLUSH_ERR)
        require(host_.explanations != explained, "a failed WQE is explained");
    }
  }

 private:
  u8 next() { return take_byte(input_); }

  // Each transition takes the first of these masks that suits the QP's type.
  void connect(verbs::Qp& qp, const verbs::Qp& peer) {
    constexpr u32 kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    constexpr u32 kPath = IBV_QP_AV | IBV_QP_PATH_MTU;
    constexpr u32 kPeer = kPath | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    const auto enter = [&](ibv_qp_state state, std::initializer_list<u32> masks) {
      const ibv_qp_attr attr{.qp_state = state,
                             .path_mtu = IBV_MTU_1024,
                             .qkey = kAccessKey,
                             .dest_qp_num = raw(peer.number()),
                             .qp_access_flags = qp.type() == QpType::kUc
                                                    ? u32{IBV_ACCESS_REMOTE_WRITE}
                                                    : kRemoteRights,
                             .ah_attr = {.dlid = lid(), .port_num = 1},
                             .max_rd_atomic = 4,
                             .max_dest_rd_atomic = 4,
                             .port_num = 1,
                             .timeout = 1};
      const auto suits = [&](u32 mask) { return qp.modify(attr, mask | IBV_QP_STATE).has_value(); };
      require(std::ranges::any_of(masks, suits), "a QP can be connected");
    };
    enter(IBV_QPS_INIT, {kPlace | IBV_QP_ACCESS_FLAGS, kPlace | IBV_QP_QKEY, kPlace});
    enter(IBV_QPS_RTR, {kPeer | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER, kPeer,
                        kPath | IBV_QP_MIN_RNR_TIMER, kPath, 0});
    if (&qp != sender_.get()) return;
    enter(IBV_QPS_RTS, {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                            IBV_QP_MAX_QP_RD_ATOMIC,
                        IBV_QP_SQ_PSN});
  }

  u16 lid() const { return host_.lid; }

  // Most pieces lie within the first region. Some cross its ends, and some have another key.
  ibv_sge piece() {
    const u8 choice = next();
    const u32 region = choice < 0xf0 ? 0 : choice % 3;
    const u32 key = choice >> 4 == 0xe ? window_->first_key() : host_.regions[region]->key();
    const u8 size = next();
    return {Host::address(region) + next() * 32 - 8, size < 0xc0 ? size + 1U : (size - 0xc0) * 67U,
            key};
  }

  void add(u64 first, u64 second) {
    for (const u64 word : {big_endian(first), big_endian(second)})
      wqe_.insert(wqe_.end(), bytes_of(word).begin(), bytes_of(word).end());
  }
  void add(const ibv_sge& sge) { add(u64{sge.length} << 32 | sge.lkey, sge.addr); }

  void spoil(Bytes bytes) {
    for (u8 count = next(); count >= 0xd0; count -= 0x10) {
      u8& byte = bytes[next() % bytes.size()];
      byte ^= next();
    }
  }

  void post_receive() {
    std::array list{piece(), piece(), piece()};
    ibv_recv_wr request{.sg_list = list.data(), .num_sge = 3};
    ibv_recv_wr* bad = nullptr;
    require((srq_ ? srq_->post(&request, &bad) : receiver_->post_receive(&request, &bad)) == 0,
            "there is room for a receive");
    mlx5dv_srq shared{};
    mlx5dv_qp own{};
    srq_ ? srq_->hand_to_program(shared) : receiver_->hand_to_program(own);
    spoil({static_cast<u8*>(srq_ ? shared.buf : own.rq.buf), 256});
  }

  void add_window_change() {
    const ibv_sge target = piece();
    const u64 flags = next() ^ MLX5_WQE_UMR_CTRL_FLAG_INLINE;
    const u64 mask = next() << 24 | next() << 16 | next() << 8 | next();
    add(flags << 56 | u64{next() % 8U} << 16, mask);
    add(0, 0);
    add(0, 0);
    add(u64{next()} << 40 | u64{raw(sender_->number())} << 8,
        u64{host_.pds[next() % 2]->number()} << 32);
    add(target.addr, target.length);
    add(0, 0);
    add(0, 0);
    for (u8 count = next() % 3; count != 0; --count) add(count == 1 ? target : piece());
  }

  void add_transfer(u8 opcode) {
    const QpType type = sender_->type();
    if (type == QpType::kXrcSend) add(u64{raw(srq_->number())} << 32, 0);
    if (type == QpType::kUd || type == QpType::kDci) {
      const u64 extended = next() % 2 == 0 ? u32{MLX5_EXTENDED_UD_AV} : 0;
      add(type == QpType::kUd ? u64{kAccessKey} << 32 : 0,
          (extended | raw(receiver_->number())) << 32 | lid());
      if (extended != 0) wqe_.resize(wqe_.size() + 32);
    }
    const bool atomic = opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
    if (opcode < MLX5_OPCODE_SEND || opcode >= MLX5_OPCODE_RDMA_READ) {
      const ibv_sge far = piece();
      if (opcode != MLX5_OPCODE_SEND_INVAL) add(far.addr, u64{far.lkey} << 32);
    }
    if (atomic) add(1, 0);
    const u8 shape = next();
    if (shape >= 0xc0) {
      add(u64{MLX5_INLINE_SEG | (shape - 0xc0U) * 4} << 32, 0);
      return wqe_.resize(wqe_.size() + align_down((shape - 0xc0U) * 4 + 3, 16));
    }
    for (u32 count = atomic ? 1 : (shape + 1) % 4; count != 0; --count) {
      ibv_sge near = piece();
      if (atomic) near.length = 8;
      add(near);
    }
  }

  void post_send() {
    static constexpr std::array<u8, 10> kOpcodes{MLX5_OPCODE_SEND,       MLX5_OPCODE_SEND_IMM,
                                                 MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_WRITE_IMM,
                                                 MLX5_OPCODE_RDMA_READ,  MLX5_OPCODE_ATOMIC_CS,
                                                 MLX5_OPCODE_ATOMIC_FA,  MLX5_OPCODE_UMR,
                                                 MLX5_OPCODE_SEND_INVAL, MLX5_OPCODE_NOP};
    const u8 opcode = kOpcodes[next() % kOpcodes.size()];
    wqe_.assign(sizeof(mlx5_wqe_ctrl_seg), 0);
    opcode == MLX5_OPCODE_UMR ? add_window_change() : add_transfer(opcode);
    mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg*>(wqe_.data()), posted_, opcode, 0,
                        raw(sender_->number()), next(), wqe_.size() / 16, 0,
                        big_endian(window_->first_key()));
    spoil(wqe_);
    // What the ring has no room for is neither written nor announced.
    const size_t start = size_t{posted_} * MLX5_SEND_WQE_BB;
    const size_t size = std::min(wqe_.size(), size_t{queue_.sq.wqe_cnt} * MLX5_SEND_WQE_BB - start);
    std::copy_n(wqe_.begin(), size, static_cast<u8*>(queue_.sq.buf) + start);
    posted_ += (size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
  }

  Host& host_;
  ConstBytes input_;
  std::unique_ptr<verbs::Mw> window_;
  std::unique_ptr<verbs::Cq> send_cq_;
  std::unique_ptr<verbs::Cq> receive_cq_;
  std::unique_ptr<verbs::Srq> srq_;
  std::unique_ptr<verbs::Qp> sender_;
  std::unique_ptr<verbs::Qp> receiver_;
  mlx5dv_qp queue_{};
  std::vector<u8> wqe_;
  u16 posted_ = 0;
};

}  // namespace

void run(ConstBytes input) {
  static Host host;
  host.memory.fill(kUntouched);
  std::ranges::fill(host.region(0), 0);
  Trial(host, input).run();
  std::ranges::fill(host.region(0), kUntouched);
  static const std::vector<u8> kAsItWas(host.memory.size(), kUntouched);
  require(std::ranges::equal(ConstBytes(host.memory), ConstBytes(kAsItWas)),
          "the card stores only where a key allows");
}

}  // namespace uhca::fuzz
