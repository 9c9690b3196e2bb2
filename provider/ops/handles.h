// The handles that more than one kind of verb takes.
#pragma once

#include <optional>

#include "provider/ops/channel.h"
#include "provider/ops/ops.h"
#include "verbs/datapath/send_batch.h"
#include "verbs/keys/device_memory.h"
#include "verbs/queues/qp.h"

namespace uhca::provider {

struct TdHandle final : Handle, ibv_td, verbs::Usable {
  TdHandle() : Handle(Rank::kDomain), ibv_td{} {}
};

// A protection domain, or a parent domain over one.
struct PdHandle final : Handle, ibv_pd, verbs::Usable, verbs::RingAllocator {
  explicit PdHandle(Rank rank) : Handle(rank), ibv_pd{} {}

  verbs::Pd& pd() const { return object ? *object : base->pd(); }
  verbs::QueuePolicy policy() {
    return {.exclusive = static_cast<bool>(thread_domain),
            .allocator = callbacks.alloc != nullptr ? this : nullptr};
  }

  Result<void*> allocate(size_t bytes, verbs::RingKind kind) override;
  void free(void* memory, verbs::RingKind kind) override;

  std::unique_ptr<verbs::Pd> object;
  verbs::Use<PdHandle> base;
  verbs::Use<TdHandle> thread_domain;
  ibv_parent_domain_init_attr callbacks{};
};

struct XrcdHandle final : Handle, ibv_xrcd {
  XrcdHandle() : Handle(Rank::kDomain), ibv_xrcd{} {}

  std::unique_ptr<verbs::Xrcd> object;
};

struct DmHandle final : Handle, ibv_dm {
  DmHandle() : Handle(Rank::kResource), ibv_dm{} {}

  std::unique_ptr<verbs::DeviceMemory> object;
};

// ibv_cq is the start of ibv_cq_ex.
struct CqHandle final : Handle, ibv_cq_ex {
  CqHandle() : Handle(Rank::kCq), ibv_cq_ex{} {}

  verbs::Use<PdHandle> domain;
  std::unique_ptr<verbs::Cq> object;
  std::optional<ChannelSeat> seat;
  ibv_wc current{};  // between ibv_start_poll and ibv_end_poll
  u64 timestamp = 0;
  u64 completions = 0;   // Under --strict, the program has polled this many,
  u32 polls_missed = 0;  // and this many polls have not been shown the next.
};

struct SrqHandle final : Handle, ibv_srq {
  SrqHandle() : Handle(Rank::kSrq), ibv_srq{} {}

  verbs::Use<PdHandle> domain;
  std::unique_ptr<verbs::Srq> object;
};

struct QpHandle final : Handle, abi::Qp {
  QpHandle() : Handle(Rank::kQp), abi::Qp{} {}

  verbs::Use<PdHandle> domain;
  std::unique_ptr<verbs::Qp> object;
  std::optional<verbs::SendBatch> batch;  // for ibv_wr_*
  struct DirectCalls : mlx5dv_qp_ex {
    QpHandle* handle;
  } direct{};  // for mlx5dv_wr_*
};

inline PdHandle& ours(ibv_pd* pd) { return static_cast<PdHandle&>(*pd); }
inline XrcdHandle& ours(ibv_xrcd* xrcd) { return static_cast<XrcdHandle&>(*xrcd); }
inline CqHandle& ours(ibv_cq_ex* cq) { return static_cast<CqHandle&>(*cq); }
inline CqHandle& ours(ibv_cq* cq) { return ours(reinterpret_cast<ibv_cq_ex*>(cq)); }
inline SrqHandle& ours(ibv_srq* srq) { return static_cast<SrqHandle&>(*srq); }
inline QpHandle& ours(ibv_qp_ex* qp) { return static_cast<QpHandle&>(*qp); }
inline QpHandle& ours(ibv_qp* qp) { return ours(reinterpret_cast<ibv_qp_ex*>(qp)); }

// For a control verb's argument. Null stays null.
template <class Public>
auto checked(Session& session, Public* object) -> Result<decltype(&ours(object))> {
  if (object == nullptr) return nullptr;
  if (object->context != session.handle()) {
    return fail(EINVAL, "an argument belongs to another context");
  }
  if constexpr (requires { object->handle; }) TRY(ours(object).check(object->handle));
  return &ours(object);
}

// The verbs object behind an optional argument.
template <class Public>
auto object_of(Session& session, Public* argument)
    -> Result<decltype(ours(argument).object.get())> {
  auto* handle = TRY(checked(session, argument));
  return handle != nullptr ? handle->object.get() : nullptr;
}

// Runs a control verb on the queue behind a checked handle.
template <class Queue, class Body>
int run_on(Queue* queue, std::string_view verb, Body body) {
  u32 number = queue->handle;
  if constexpr (requires { queue->qp_num; }) number = queue->qp_num;
  return run_verb(queue->context, verb, number, [&](Session& session) -> Result<> {
    return body(*TRY(object_of(session, queue)));
  });
}

// What mlx5dv_create_qp adds to the attributes.
struct DirectQpOptions {
  std::optional<verbs::QpType> dynamic_type;
  u64 access_key = 0;
  bool scatter_to_cqe = true;
  bool raw_wqes = false;
};
Result<ibv_qp*> make_qp(Session& session, ibv_qp_init_attr_ex& attr, const DirectQpOptions& direct);
Result<ibv_cq_ex*> make_cq(Session& session, const ibv_cq_init_attr_ex& attr, bool wide);

void install_work_requests(QpHandle& qp, bool raw_wqes);  // ibv_wr_*
void install_polling(CqHandle& cq);                       // ibv_start_poll and its companions
int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) noexcept;

// Under --strict these follow the two that install, and replace some of their calls.
void inspect_work_requests(QpHandle& handle);
void inspect_polling(CqHandle& cq);

}  // namespace uhca::provider
