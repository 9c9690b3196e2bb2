#include "tests/support/fixture.h"

#include <fcntl.h>
#include <sys/mman.h>

namespace uhca::test {

ibv_wc run(const Side& side, Request request, ibv_wc_status status) {
  must(request.post(side.qp));
  const ibv_wc wc = await_status(side.sends(), status);
  EXPECT_EQ(wc.wr_id, request.work.id);
  EXPECT_EQ(wc.qp_num, side.qp->qp_num);
  return wc;
}

bool stays_empty(ibv_cq* cq) {
  return !eventually([&] { return poll(cq).has_value(); }, kQuiet);
}

ibv_qp_attr query(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  must(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
  return attr;
}

void Verbs::SetUp() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ASSERT_TRUE(devices != nullptr && devices[0] != nullptr) << "there is no RDMA device";
  context_ = own(ibv_open_device(devices[0]), ibv_close_device);
  ibv_free_device_list(devices);
  must(ibv_query_device_ex(context_, nullptr, &device_));
  must(ibv_query_port(context_, 1, &port_));
  ASSERT_EQ(port_.state, IBV_PORT_ACTIVE);
  pd_ = own(ibv_alloc_pd(context_), ibv_dealloc_pd);
}

void Verbs::TearDown() {
  for (; !owned_.empty(); owned_.pop_back()) {
    EXPECT_EQ(owned_.back().second(), 0) << "destroying object " << owned_.size();
  }
}

void Verbs::remember(const void* object, std::function<int()> destroy) {
  require(object != nullptr, "creating an object");
  owned_.emplace_back(object, std::move(destroy));
}

int Verbs::destroy(const void* object) {
  const auto found =
      std::ranges::find(owned_, object, [](const auto& entry) { return entry.first; });
  const int error = found->second();
  if (error == 0) owned_.erase(found);
  return error;
}

u8* Verbs::allocate(size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  remember(memory == MAP_FAILED ? nullptr : memory, [=] { return munmap(memory, size); });
  return static_cast<u8*>(memory);
}

Buffer Verbs::buffer(size_t size, int access, ibv_pd* pd) {
  u8* data = allocate(size);
  return {data, size, own(ibv_reg_mr(pd != nullptr ? pd : pd_, data, size, access), ibv_dereg_mr)};
}

ibv_cq* Verbs::cq(int entries, ibv_comp_channel* channel) {
  return own(ibv_create_cq(context_, entries, this, channel, 0), ibv_destroy_cq);
}

ibv_srq* Verbs::srq(u32 depth, u32 sges) {
  ibv_srq_init_attr attr{.attr = {depth, sges}};
  return own(ibv_create_srq(pd_, &attr), ibv_destroy_srq);
}

ibv_xrcd* Verbs::xrc_domain() {
  ibv_xrcd_init_attr attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  return own(ibv_open_xrcd(context_, &attr), ibv_close_xrcd);
}

XrcSrq Verbs::xrc_srq(ibv_xrcd* domain) {
  ibv_srq_init_attr_ex attr{.attr = {8, 1},
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = pd_,
                            .xrcd = domain,
                            .cq = cq()};
  XrcSrq made{own(ibv_create_srq_ex(context_, &attr), ibv_destroy_srq), attr.cq};
  must(ibv_get_srq_num(made.srq, &made.number));
  return made;
}

ibv_ah_attr Verbs::own_address(bool global) const {
  ibv_ah_attr attr = address_for(context_, port_.lid);
  if (global && !is_ethernet()) {
    attr.is_global = 1;
    must(ibv_query_gid(context_, 1, 0, &attr.grh.dgid));
  }
  return attr;
}

ibv_ah* Verbs::ah(ibv_ah_attr attr) { return own(ibv_create_ah(pd_, &attr), ibv_destroy_ah); }

Side Verbs::side(QpSpec spec) {
  if (spec.pd == nullptr) spec.pd = pd_;
  const Buffer memory = buffer(16384, kFullAccess, spec.pd);
  ibv_qp_init_attr_ex attr{.qp_type = spec.type, .sq_sig_all = spec.signal_all};
  if (spec.type == IBV_QPT_XRC_RECV) {
    attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attr.xrcd = spec.xrcd;
  } else {
    attr.comp_mask =
        IBV_QP_INIT_ATTR_PD | (spec.send_ops != 0 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    if (spec.create_flags != 0) attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    attr.create_flags = spec.create_flags;
    attr.pd = spec.pd;
    attr.send_ops_flags = spec.send_ops;
    attr.srq = spec.srq;
    attr.cap = spec.cap;
    attr.send_cq = spec.send_cq != nullptr ? spec.send_cq : cq();
    if (spec.type != IBV_QPT_XRC_SEND) attr.recv_cq = spec.recv_cq != nullptr ? spec.recv_cq : cq();
    if (spec.type == IBV_QPT_XRC_SEND || spec.srq != nullptr) {
      attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    }
  }
  ibv_qp* qp = own(ibv_create_qp_ex(context_, &attr), ibv_destroy_qp);
  return {qp, attr.cap, memory};
}

Pair Verbs::pair(const QpSpec& spec, const Link& link) { return pair(spec, spec, link); }

Pair Verbs::pair(const QpSpec& first, const QpSpec& second, const Link& link) {
  const Pair made{side(first), side(second)};
  connect(made.a.qp, made.b.qp->qp_num, link);
  connect(made.b.qp, made.a.qp->qp_num, link);
  return made;
}

ibv_async_event Verbs::await_event(ibv_event_type type, bool acknowledge) const {
  for (;;) {
    ibv_async_event event = next_event(context_, false);
    if (acknowledge || event.event_type != type) ibv_ack_async_event(&event);
    if (event.event_type == type) return event;
  }
}

}  // namespace uhca::test
