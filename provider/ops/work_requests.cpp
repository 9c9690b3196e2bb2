// The ibv_wr_* calls, each a step of a verbs::SendBatch.
#include "provider/ops/handles.h"

namespace uhca::provider {
namespace {

using verbs::kSegmentBytes;
using verbs::SendBatch;
using verbs::Transport;

UHCA_INLINE SendBatch& batch_of(ibv_qp_ex* qp) { return *ours(qp).batch; }

template <Transport T>
struct Builders {
  // Returns the place of the remote address segment, or null if the transport lacks the opcode.
  template <ibv_wr_opcode Opcode>
  UHCA_INLINE static u8* open(ibv_qp_ex* qp, u32 immediate = 0) {
    if constexpr (verbs::kOperations<T>[Opcode].form == verbs::Operation::Form::kInvalid) {
      batch_of(qp).refuse("the QP's transport does not have this opcode");
      return nullptr;
    } else {
      u8* wqe = batch_of(qp).open<T>(Opcode, qp->wr_id, qp->wr_flags, immediate);
      if (wqe == nullptr) __builtin_unreachable();
      return wqe + verbs::transport_header_bytes(T);
    }
  }

  template <ibv_wr_opcode Opcode>
  UHCA_INLINE static u8* open_remote(ibv_qp_ex* qp, u32 rkey, u64 address, u32 immediate = 0) {
    u8* segment = open<Opcode>(qp, immediate);
    if (segment != nullptr) verbs::write_remote_segment(segment, address, rkey);
    return segment;
  }

  template <ibv_wr_opcode Opcode>
  UHCA_INLINE static void open_atomic(ibv_qp_ex* qp, u32 rkey, u64 address, u64 value,
                                      u64 compare) {
    u8* segment = open_remote<Opcode>(qp, rkey, address);
    if (segment != nullptr) verbs::write_atomic_segment(segment + kSegmentBytes, value, compare);
  }

  static void install(ibv_qp_ex& ops) {
    ops.wr_send = [](ibv_qp_ex* qp) { open<IBV_WR_SEND>(qp); };
    ops.wr_send_imm = [](ibv_qp_ex* qp, u32 data) { open<IBV_WR_SEND_WITH_IMM>(qp, data); };
    ops.wr_send_inv = [](ibv_qp_ex* qp, u32 rkey) {
      open<IBV_WR_SEND_WITH_INV>(qp, big_endian(rkey));
    };
    ops.wr_rdma_write = [](ibv_qp_ex* qp, u32 rkey, u64 address) {
      open_remote<IBV_WR_RDMA_WRITE>(qp, rkey, address);
    };
    ops.wr_rdma_write_imm = [](ibv_qp_ex* qp, u32 rkey, u64 address, u32 data) {
      open_remote<IBV_WR_RDMA_WRITE_WITH_IMM>(qp, rkey, address, data);
    };
    ops.wr_rdma_read = [](ibv_qp_ex* qp, u32 rkey, u64 address) {
      open_remote<IBV_WR_RDMA_READ>(qp, rkey, address);
    };
    ops.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, u32 rkey, u64 address, u64 compare, u64 swap) {
      open_atomic<IBV_WR_ATOMIC_CMP_AND_SWP>(qp, rkey, address, swap, compare);
    };
    ops.wr_atomic_fetch_add = [](ibv_qp_ex* qp, u32 rkey, u64 address, u64 add) {
      open_atomic<IBV_WR_ATOMIC_FETCH_AND_ADD>(qp, rkey, address, add, 0);
    };
    ops.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, u32 remote_qp, u32 qkey) {
      if (T != Transport::kUd || ah == nullptr) [[unlikely]] {
        return batch_of(qp).refuse("ibv_wr_set_ud_addr needs a UD QP and an address handle");
      }
      verbs::write_datagram_segment(batch_of(qp).first_block() + kSegmentBytes, ah, remote_qp,
                                    qkey);
    };
    ops.wr_set_xrc_srqn = [](ibv_qp_ex* qp, u32 srq) {
      if (T != Transport::kXrc) return batch_of(qp).refuse("ibv_wr_set_xrc_srqn needs an XRC QP");
      batch_of(qp).set_xrc_srq(srq);
    };
  }
};

void wr_bind_mw(ibv_qp_ex* qp, ibv_mw* window, u32 key, const ibv_mw_bind_info* binding) {
  if (const char* fault = verbs::bind_fault(window, *binding)) return batch_of(qp).refuse(fault);
  batch_of(qp).change_window({window->type, key, binding}, window->rkey, qp->wr_id, qp->wr_flags);
}

void wr_set_inline_data(ibv_qp_ex* qp, void* address, size_t length) {
  const ibv_data_buf buffer{address, length};
  batch_of(qp).set_inline({&buffer, 1});
}

template <class Doorbell>
int wr_complete(ibv_qp_ex* qp) {
  return batch_of(qp).complete<Doorbell>();
}

}  // namespace

void install_work_requests(QpHandle& handle) {
  verbs::SendQueue& queue = handle.object->send_queue();
  handle.batch.emplace(queue);
  verbs::with_transport(queue.transport(), [&]<Transport T>() { Builders<T>::install(handle); });
  handle.wr_start = [](ibv_qp_ex* qp) { batch_of(qp).start(); };
  handle.wr_abort = [](ibv_qp_ex* qp) { batch_of(qp).abort(); };
  handle.wr_complete = hw::with_doorbell(
      queue.uar(), []<class Doorbell>(Doorbell) { return &wr_complete<Doorbell>; });
  handle.wr_bind_mw = wr_bind_mw;
  handle.wr_local_inv = [](ibv_qp_ex* qp, u32 key) {
    batch_of(qp).change_window({}, key, qp->wr_id, qp->wr_flags);
  };
  handle.wr_set_sge = [](ibv_qp_ex* qp, u32 lkey, u64 address, u32 length) {
    batch_of(qp).set_pointer(length, lkey, address);
  };
  handle.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    batch_of(qp).set_pointers({sges, count});
  };
  handle.wr_set_inline_data = wr_set_inline_data;
  handle.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    batch_of(qp).set_inline({buffers, count});
  };
}

}  // namespace uhca::provider
