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
  // `value` is an atomic's operand, or the immediate in wire order.
  template <ibv_wr_opcode Opcode>
  UHCA_INLINE static void begin(ibv_qp_ex* qp, u8* wqe, u32 rkey, u64 address, u64 value,
                                u64 compare) {
    using enum verbs::Operation::Form;
    constexpr verbs::Operation kOperation = verbs::kOperations<T>[Opcode];
    batch_of(qp).open<T>(wqe, Opcode, qp->wr_id, qp->wr_flags, kOperation.immediate ? value : 0);
    // A frame that is never given its data still needs an Ethernet segment.
    if (T == Transport::kEthernet) verbs::write_segment(wqe + kSegmentBytes, 0, 0);
    // One that is never given its DC target goes nowhere.
    if (static constexpr verbs::AddressHandle kNowhere{}; T == Transport::kDc)
      verbs::write_dynamic_segment(wqe + kSegmentBytes, &kNowhere, 0, 0);
    u8* segment = wqe + verbs::transport_header_bytes(T);
    if (kOperation.form != kSend) verbs::write_remote_segment(segment, address, rkey);
    if (kOperation.form == kAtomic)
      verbs::write_atomic_segment(segment + kSegmentBytes, value, compare);
  }

  template <ibv_wr_opcode Opcode>
  [[gnu::noinline]] static void begin_later(ibv_qp_ex* qp, u32 rkey, u64 address, u64 value,
                                            u64 compare) {
    if (u8* wqe = batch_of(qp).next_place()) begin<Opcode>(qp, wqe, rkey, address, value, compare);
  }

  template <ibv_wr_opcode Opcode>
  UHCA_INLINE static void open(ibv_qp_ex* qp, u32 rkey = 0, u64 address = 0, u64 value = 0,
                               u64 compare = 0) {
    if constexpr (verbs::kOperations<T>[Opcode].form == verbs::Operation::Form::kInvalid) {
      batch_of(qp).refuse("the QP's transport does not have this opcode");
    } else if (u8* wqe = batch_of(qp).first_place()) [[likely]] {
      begin<Opcode>(qp, wqe, rkey, address, value, compare);
    } else {
      begin_later<Opcode>(qp, rkey, address, value, compare);
    }
  }

  static void install(ibv_qp_ex& ops) {
    ops.wr_send = [](ibv_qp_ex* qp) { open<IBV_WR_SEND>(qp); };
    ops.wr_send_imm = [](ibv_qp_ex* qp, u32 data) { open<IBV_WR_SEND_WITH_IMM>(qp, 0, 0, data); };
    ops.wr_send_inv = [](ibv_qp_ex* qp, u32 rkey) {
      open<IBV_WR_SEND_WITH_INV>(qp, 0, 0, big_endian(rkey));
    };
    ops.wr_rdma_write = [](ibv_qp_ex* qp, u32 rkey, u64 address) {
      open<IBV_WR_RDMA_WRITE>(qp, rkey, address);
    };
    ops.wr_rdma_write_imm = [](ibv_qp_ex* qp, u32 rkey, u64 address, u32 data) {
      open<IBV_WR_RDMA_WRITE_WITH_IMM>(qp, rkey, address, data);
    };
    ops.wr_rdma_read = [](ibv_qp_ex* qp, u32 rkey, u64 address) {
      open<IBV_WR_RDMA_READ>(qp, rkey, address);
    };
    ops.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, u32 rkey, u64 address, u64 compare, u64 swap) {
      open<IBV_WR_ATOMIC_CMP_AND_SWP>(qp, rkey, address, swap, compare);
    };
    ops.wr_atomic_fetch_add = [](ibv_qp_ex* qp, u32 rkey, u64 address, u64 add) {
      open<IBV_WR_ATOMIC_FETCH_AND_ADD>(qp, rkey, address, add);
    };
    ops.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, u32 remote_qp, u32 qkey) {
      if (T != Transport::kUd || ah == nullptr) [[unlikely]] {
        return batch_of(qp).refuse("ibv_wr_set_ud_addr needs a UD QP and an address handle");
      }
      verbs::write_datagram_segment(batch_of(qp).latest() + kSegmentBytes, ah, remote_qp, qkey);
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

template <class Doorbell>
int wr_complete(ibv_qp_ex* qp) {
  return batch_of(qp).complete<Doorbell>();
}

template <class Doorbell>
int wr_complete_with_raw(ibv_qp_ex* qp) {
  return batch_of(qp).complete_with_raw<Doorbell>();
}

void install_direct_calls(QpHandle& handle) {
  static constexpr auto kQpOf = [](mlx5dv_qp_ex* calls) -> QpHandle& {
    return *static_cast<QpHandle::DirectCalls*>(calls)->handle;
  };
  QpHandle::DirectCalls& calls = handle.direct;
  calls.handle = &handle;
  calls.wr_set_dc_addr = [](mlx5dv_qp_ex* qp, ibv_ah* ah, u32 target, u64 key) {
    kQpOf(qp).batch->set_dc_target(ah, target, key);
  };
  // A card ignores the stream of an initiator that has none, and perftest counts on that.
  calls.wr_set_dc_addr_stream = [](mlx5dv_qp_ex* qp, ibv_ah* ah, u32 target, u64 key,
                                   u16 /*stream*/) {
    kQpOf(qp).batch->set_dc_target(ah, target, key);
  };
  calls.wr_raw_wqe = [](mlx5dv_qp_ex* qp, const void* wqe) {
    kQpOf(qp).batch->add_raw(static_cast<const u8*>(wqe), kQpOf(qp).wr_id);
  };
}

void install_frame_setters(ibv_qp_ex& ops) {
  ops.wr_set_sge = [](ibv_qp_ex* qp, u32 lkey, u64 address, u32 length) {
    batch_of(qp).set_frame(std::array{ibv_sge{address, length, lkey}});
  };
  ops.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    batch_of(qp).set_frame(std::span(sges, count));
  };
  ops.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    batch_of(qp).set_frame(std::array{ibv_data_buf{address, length}});
  };
  ops.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    batch_of(qp).set_frame(std::span(buffers, count));
  };
}

}  // namespace

void install_work_requests(QpHandle& handle, bool raw_wqes) {
  verbs::SendQueue& queue = handle.object->send_queue();
  handle.batch.emplace(queue, raw_wqes);
  install_direct_calls(handle);
  verbs::with_transport(queue.transport(), [&]<Transport T>() { Builders<T>::install(handle); });
  handle.wr_start = [](ibv_qp_ex* qp) { batch_of(qp).start(); };
  handle.wr_abort = [](ibv_qp_ex* qp) { batch_of(qp).abort(); };
  handle.wr_complete = hw::with_doorbell(queue.uar(), [raw_wqes]<class Doorbell>(Doorbell) {
    return raw_wqes ? &wr_complete_with_raw<Doorbell> : &wr_complete<Doorbell>;
  });
  handle.wr_bind_mw = wr_bind_mw;
  handle.wr_local_inv = [](ibv_qp_ex* qp, u32 key) {
    batch_of(qp).change_window({}, key, qp->wr_id, qp->wr_flags);
  };
  if (queue.transport() == Transport::kEthernet) return install_frame_setters(handle);
  handle.wr_set_sge = [](ibv_qp_ex* qp, u32 lkey, u64 address, u32 length) {
    batch_of(qp).set_pointer(length, lkey, address);
  };
  handle.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    batch_of(qp).set_pointers({sges, count});
  };
  handle.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    batch_of(qp).set_inline(address, length);
  };
  handle.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    batch_of(qp).set_inline({buffers, count});
  };
}

}  // namespace uhca::provider
