#include "provider/ops/polling.h"

namespace uhca::provider {
namespace {

template <class Sharing>
[[gnu::noinline]] bool take_next(CqHandle& cq) {
  if (cq.object->datapath().take<Sharing>(1, &cq.current, true, &cq.timestamp) == 0) return false;
  cq.wr_id = cq.current.wr_id;
  cq.status = cq.current.status;
  return true;
}

[[gnu::cold]] bool take_flushed(CqHandle& cq) {
  if (cq.object->datapath().flush(1, &cq.current) == 0) return false;
  cq.wr_id = cq.current.wr_id;
  cq.status = cq.current.status;
  return true;
}

template <class Doorbell>
int start_wide_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* attr) noexcept {
  ours(cq).object->datapath().wide_ring()->catch_up();
  return start_poll<Doorbell>(cq, attr);
}

int next_wide_poll(ibv_cq_ex* cq) noexcept {
  ours(cq).object->datapath().wide_ring()->catch_up();
  return next_poll(cq);
}

void end_poll(ibv_cq_ex* cq) noexcept { ours(cq).object->datapath().residence().leave(); }

}  // namespace

int next_poll(ibv_cq_ex* base) noexcept {
  CqHandle& cq = ours(base);
  const verbs::CompletionQueue& queue = cq.object->datapath();
  if (!queue.has_entry()) return queue.failed() && take_flushed(cq) ? 0 : ENOENT;
  const bool taken = queue.alone() ? take_next<verbs::Exclusive>(cq) : take_next<verbs::Shared>(cq);
  return taken ? 0 : ENOENT;
}

void install_polling(CqHandle& cq) {
  const verbs::CompletionQueue& queue = cq.object->datapath();
  const bool wide = queue.wide_ring() != nullptr;
  cq.start_poll = hw::with_doorbell(queue.uar(), [wide]<class Doorbell>(Doorbell) {
    return wide ? &start_wide_poll<Doorbell> : &start_poll<Doorbell>;
  });
  cq.next_poll = wide ? next_wide_poll : next_poll;
  cq.end_poll = end_poll;
  cq.read_opcode = [](ibv_cq_ex* at) { return ours(at).current.opcode; };
  cq.read_vendor_err = [](ibv_cq_ex* at) { return ours(at).current.vendor_err; };
  cq.read_byte_len = [](ibv_cq_ex* at) { return ours(at).current.byte_len; };
  cq.read_imm_data = [](ibv_cq_ex* at) { return ours(at).current.imm_data; };
  cq.read_qp_num = [](ibv_cq_ex* at) { return ours(at).current.qp_num; };
  cq.read_src_qp = [](ibv_cq_ex* at) { return ours(at).current.src_qp; };
  cq.read_wc_flags = [](ibv_cq_ex* at) { return ours(at).current.wc_flags; };
  cq.read_slid = [](ibv_cq_ex* at) -> u32 { return ours(at).current.slid; };
  cq.read_sl = [](ibv_cq_ex* at) { return ours(at).current.sl; };
  cq.read_dlid_path_bits = [](ibv_cq_ex* at) { return ours(at).current.dlid_path_bits; };
  cq.read_completion_ts = [](ibv_cq_ex* at) { return ours(at).timestamp; };
}

}  // namespace uhca::provider
