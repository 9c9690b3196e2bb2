#include "model/card/nic/nic.h"

#include "ib/frame_codec.h"
#include "model/card/nic/frame_wqe.h"
#include "model/transport/rings/receive_queue.h"

namespace uhca::model {
namespace {

Mac destination_mac(ConstBytes frame) { return mac_numbered(FrameStart::Destination::get(frame)); }

// The top bit of a segment's length allows the card to pad the frame's start, which ours never
// does. The receive then uses `plain`, a copy of its scatter list without those bits.
void drop_padding_flags(Receive& receive, std::vector<mlx5_wqe_data_seg>& plain) {
  plain.assign(receive.buffer.segments, receive.buffer.segments + receive.buffer.count);
  receive.buffer.segments = plain.data();
  receive.capacity = 0;
  for (mlx5_wqe_data_seg& segment : plain) {
    segment.byte_count &= ~big_endian<u32>(MLX5_INLINE_SEG);
    receive.capacity += segment_size(segment);
  }
}

}  // namespace

bool VirtualPort::admits(ConstBytes frame) const {
  const Mac to = destination_mac(frame);
  if (l2_table && !is_group(to) && !all_frames && !all_unicast)
    return std::ranges::any_of(*l2_table, [&](const auto& entry) { return entry.second == to; });
  if (!filters) return true;
  if (frame.size() + kFcsBytes > frame_limit) return false;
  return all_frames ||
         (is_group(to) ? all_multicast || multicast.contains(to) : all_unicast || is_own(to));
}

void FrameCounts::add(ConstBytes frame) {
  const Mac to = destination_mac(frame);
  Count& count = to == kBroadcastMac ? broadcast : is_group(to) ? multicast : unicast;
  ++count.frames;
  count.bytes += frame.size();
}

void Nic::receive(ConstBytes frame) {
  received_.add(frame);
  distribute(frame, std::nullopt);
}

Step Nic::send_head(Qp& sq, u32& frames_sent) {
  const bool has_tis = settings_.sq_domains.contains(sq.number);
  std::vector<Frame> frames;
  STEP(core_.engine.insist(
      [&] { return take_frames(core_.worker, core_.state, sq, has_tis, frames); }));
  frames_sent = frames.size();
  for (Frame& frame : frames) send(sq, std::move(frame));
  return Step::kDone;
}

// No completion tells a program that the port has dropped its frame.
void Nic::send(const Qp& sq, Frame frame) {
  const VirtualPort& vport = settings_.vport;
  const Mac to = destination_mac(frame);
  if (is_group(to) ? vport.loops_multicast : vport.loops_unicast && vport.is_own(to)) {
    distribute(frame, settings_.sq_domains.at(sq.number));
    if (!is_group(to)) return;
  }
  Fabric& network = core_.engine.network();
  const PortId port = core_.port_of(sq);
  const Port& link = network.subnet()[port];
  if (!link.link_up()) {
    supervisor_.note_drop(sq, "the port's link is down");
  } else if (frame.size() + kFcsBytes > link.frame_limit) {
    supervisor_.note_drop(sq, fmt::format("the frame is too long for the port's MTU of {}",
                                          link.frame_limit - kFrameOverheadBytes));
  } else {
    sent_.add(frame);
  }
  if (auto packet = plain_frame(std::move(frame))) network.transmit(port, *std::move(packet));
}

void Nic::distribute(ConstBytes frame, std::optional<u32> sender) {
  if (!settings_.vport.admits(frame)) return;
  const bool for_group = is_group(destination_mac(frame));
  for (const auto [number, tag] : settings_.steering.steer(frame)) {
    const Tir& tir = settings_.tirs.at(number);
    if (sender == tir.domain && !(for_group ? tir.takes_own_multicast : tir.takes_own_unicast))
      continue;
    const FlowHash hash = hash_of(ParsedFrame(frame), tir.hash);
    u32 rq = tir.target;
    if (tir.is_indirect) {
      const std::vector<u32>& choices = settings_.rqts.at(tir.target);
      rq = choices[hash.value % choices.size()];
    }
    deliver(core_.state.qps[rq], copy_of(frame), hash, tag);
  }
}

void Nic::deliver(Qp& rq, Frame frame, FlowHash hash, u32 tag) {
  if (rq.state.load() != QpState::kRts) return;
  Worker& worker = core_.worker;
  const Origin report = prepare_for_host(frame, settings_.stripping_rqs.contains(rq.number), hash);
  Receive receive;
  std::vector<mlx5_wqe_data_seg> scatter_list;
  const auto fits = [&] { return frame.size() <= receive.capacity; };
  const auto complete = [&](const auto& writer) {
    STEP(next_receive(worker, core_.state, rq, nullptr, receive));
    drop_padding_flags(receive, scatter_list);
    Cqe cqe{.wqe_counter = receive.counter, .user_index = receive.user_index};
    if (fits()) {
      STEP(transfer(worker, receive.buffer, 0, Buffer::of(frame.data()), 0, frame.size()));
      cqe.op_own = MLX5_CQE_RESP_SEND << 4;
      cqe.qp = tag;  // A frame's CQE has its flow tag in place of the queue's number.
      cqe.length = frame.size();
      cqe.origin = &report;
    } else {
      cqe.op_own = MLX5_CQE_RESP_ERR << 4;
      cqe.syndrome = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
      cqe.qp = rq.number;
    }
    return writer.add(cqe);
  };
  const Step step = core_.engine.insist(
      [&] { return with_cq(worker, core_.state, core_.state.cq(rq.config.receive_cq), complete); });
  if (step == Step::kRefused) return fail_delivery(rq);
  if (step != Step::kDone) {
    core_.state.count(rq, QCounter::kOutOfBuffer);
    return supervisor_.note_drop(rq, "no receive posted on " + core_.name_of(rq));
  }
  // Only the daemon takes from an RQ, so the CQE and the cursor need no common commit.
  rq.cursor.store(receive.after);
  if (fits()) return;
  // Unlike a QP, an RQ goes on working after this error.
  core_.state.count(rq, QCounter::kResponderLengthErrors);
  core_.state.count(rq, QCounter::kFailedReceives);
  supervisor_.note_drop(rq, fmt::format("local length error: the frame is longer than its receive "
                                        "of {} bytes",
                                        receive.capacity));
}

void Nic::fail_delivery(Qp& rq) {
  const Fault fault = core_.worker.fault;
  if (fault.cause == Cause::kOwnerHalted) return;  // The daemon is about to destroy the RQ.
  if (fault.cause == Cause::kCqOverrun || fault.cause == Cause::kCqUnusable)
    return supervisor_.fail_with_cq(rq, fault);
  core_.explain(rq, "local protection error: " + describe(core_.state, fault));
  supervisor_.fail_receive(rq, {}, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

}  // namespace uhca::model
