#include "verbs/queues/qp.h"

#include "hw/layout/dct.h"
#include "hw/layout/qp.h"
#include "verbs/queues/qp_shape.h"

namespace uhca::verbs {

// A QP context has no way to say "none", so XRC QPs name these objects where they have nothing.
struct XrcPlaceholders {
  std::unique_ptr<Pd> pd;
  std::unique_ptr<Xrcd> xrcd;
  std::unique_ptr<Cq> cq;
  std::unique_ptr<Srq> srq;
};

namespace {

using hw::Qpc;

hw::ServiceType service_of(QpType type) {
  using enum hw::ServiceType;
  constexpr std::array kServices = {kRc, kUc, kUd, kXrc, kXrc, kQp0, kQp1, kUmr};
  return type == QpType::kDci ? kDci : kServices[raw(type)];
}

// Programs read timestamps of the free-running clock. The driver's own QPs take whichever clock the
// card prefers, but a card that has only the one knows no other code.
hw::TimestampFormat timestamp_format(hw::Clocks clocks, QpType type) {
  const bool read = !is_special(type) && type != QpType::kUmr && type != QpType::kXrcReceive;
  return clocks == hw::Clocks::kFreeRunning || (clocks == hw::Clocks::kBoth && read)
             ? hw::TimestampFormat::kFreeRunning
             : hw::TimestampFormat::kDefault;
}

Result<> check_parts(const QpOptions& options) {
  if (options.type == QpType::kXrcReceive) {
    if (options.xrcd == nullptr) return fail(EINVAL, "an XRC receive QP needs an XRC domain");
    return {};
  }
  if (options.pd == nullptr) return fail(EINVAL, "the QP has no protection domain");
  if (options.type == QpType::kDct && options.srq == nullptr)
    return fail(EINVAL, "a DC target needs an SRQ");
  if (options.type == QpType::kDci && options.capacity.max_recv_wr != 0 && options.srq == nullptr)
    return fail(EINVAL, "a DC initiator receives nothing, so max_recv_wr must be 0");
  if (options.send_cq == nullptr && options.type != QpType::kDct)
    return fail(EINVAL, "send_cq is null");
  if (options.type == QpType::kXrcSend || options.type == QpType::kDci) return {};
  if (options.receive_cq == nullptr) return fail(EINVAL, "recv_cq is null");
  if (options.srq != nullptr && options.srq->is_xrc()) {
    return fail(EINVAL, "an XRC SRQ belongs to its domain, and cannot be given to a QP");
  }
  return {};
}

Result<> check_raw_packet(const Context& context, const QpOptions& options) {
  // Linux passes on firmware's refusal, which has this errno.
  if (!context.host().info().is_ethernet()) {
    return fail(EINVAL, "a raw packet QP needs an Ethernet port, and this device is InfiniBand");
  }
  if (options.srq != nullptr) return fail(EOPNOTSUPP, "a raw packet QP cannot have an SRQ");
  if (options.capacity.max_send_wr == 0 && options.capacity.max_recv_wr == 0) {
    return fail(EINVAL, "a raw packet QP needs a max_send_wr or a max_recv_wr above 0");
  }
  return {};
}

// XRC and DC QPs ignore the parts that they do not have.
QpOptions without_unused_parts(QpOptions options) {
  if (options.type == QpType::kDct) options.send_cq = nullptr;
  if (is_xrc(options.type) || options.type == QpType::kDci) {
    options.receive_cq = nullptr;
    options.srq = nullptr;
  }
  if (options.type == QpType::kXrcReceive) {
    options.pd = nullptr;
    options.send_cq = nullptr;
  } else {
    options.xrcd = nullptr;
  }
  return options;
}

template <class In>
Result<> change_membership(Host& host, QpNumber qp, ConstBytes group) {
  return hw::Command<In>().about(qp).template set<typename In::MulticastGid>(group).perform(host);
}

Result<const XrcPlaceholders*> xrc_placeholders(Context& context) {
  const std::lock_guard lock(context.internal_objects().mutex);
  auto& placeholders = context.internal_objects().xrc_placeholders;
  if (!placeholders) {
    auto made = std::make_shared<XrcPlaceholders>();
    made->pd = TRY(Pd::create(context));
    made->xrcd = TRY(Xrcd::open(context, {.open_flags = O_CREAT}));
    made->cq = TRY(Cq::create(context, {.entries = 1}));
    made->srq = TRY(Srq::create(
        context,
        {.pd = made->pd.get(), .max_wr = 1, .xrcd = made->xrcd.get(), .cq = made->cq.get()}));
    placeholders = std::move(made);
  }
  return placeholders.get();
}

}  // namespace

Qp::Qp(Context& context, const QpOptions& options)
    : context_(context),
      options_(without_unused_parts(options)),
      pd_(options_.pd),
      srq_(options_.srq),
      xrcd_(options_.xrcd) {}

Qp::~Qp() {
  for (const Membership& member : groups_) {
    (void)change_membership<hw::DetachFromMcgIn>(context_.host(), number(), member.group);
  }
}

Result<std::unique_ptr<Qp>> Qp::create(Context& context, const QpOptions& options) {
  TRY(check_parts(options));
  const bool is_raw = options.type == QpType::kRawPacket;
  if (is_raw) TRY(check_raw_packet(context, options));
  if (options.block_own_multicast && !context.capabilities().blocks_own_multicast) {
    return fail(EOPNOTSUPP, "the device cannot keep a QP from its own multicast");
  }
  const bool is_dynamic = options.type == QpType::kDci || options.type == QpType::kDct;
  if (is_dynamic && hw::CmdHcaCap::Dct::get(context.host().info().general_caps) == 0)
    return fail(EOPNOTSUPP, "the device does not have the DC transport");
  const QpShape shape = TRY(QpShape::of(context.capabilities(), options));
  std::unique_ptr<Qp> qp(new Qp(context, options));
  qp->options_.capacity = shape.capacity;
  TRY(qp->make_queues(shape));
  if (options.type == QpType::kDct) return qp;  // The device learns of it in RTR.
  TRY(is_raw ? qp->create_raw_queues() : qp->create_in_device(shape));
  qp->send_->set_number(qp->id().number);
  qp->receive_->set_number(qp->id().number);
  return qp;
}

Result<std::unique_ptr<Qp>> Qp::open(Context& context, Xrcd& xrcd, QpNumber number) {
  std::unique_ptr<Qp> qp(new Qp(context, {.type = QpType::kXrcReceive, .xrcd = &xrcd}));
  TRY(qp->make_queues({}));
  TRY(context.host().open_xrc_target(xrcd.number(), number));
  qp->object_ = FirmwareObject::own<hw::DestroyQpIn>(context.host(), raw(number));
  return qp;
}

// A queue that the QP lacks has a depth of zero, and refuses every post.
Result<> Qp::make_queues(const QpShape& shape) {
  WorkQueueLayout receive{.exclusive = options_.policy.exclusive, .explainer = &context_.host()};
  WorkQueueLayout send = receive;
  const bool is_raw = type() == QpType::kRawPacket;
  const auto allocate = [&](u32 bytes) -> Result<Ring> {
    if (bytes == 0) return Ring();
    return Ring::allocate(context_.bus(), bytes, RingKind::kQp, options_.policy.allocator);
  };
  ring_ = TRY(allocate(is_raw ? shape.receive_bytes() : shape.bytes()));
  if (is_raw) raw_send_ring_ = TRY(allocate(shape.send_blocks * kBlockBytes));
  if (options_.type != QpType::kXrcReceive) record_ = TRY(context_.records().take());
  if (shape.receive_entries != 0) {
    receive.ring = ring_.data();
    receive.entries = shape.receive_entries;
    receive.log_stride = std::countr_zero(shape.receive_stride);
    receive.depth = shape.capacity.max_recv_wr;
    receive.max_sge = shape.capacity.max_recv_sge;
    receive.record = record_.as<u32>() + MLX5_RCV_DBR;
  }
  if (shape.send_blocks != 0) {
    send.ring = is_raw ? raw_send_ring_.data() : ring_.data() + shape.receive_bytes();
    send.entries = shape.send_blocks;
    send.log_stride = MLX5_SEND_WQE_SHIFT;
    send.depth = shape.capacity.max_send_wr;
    send.max_sge = shape.capacity.max_send_sge;
    send.record = record_.as<u32>() + MLX5_SND_DBR;
  }
  receive_.emplace(receive);
  const Capabilities& caps = context_.capabilities();
  send_.emplace(send, SendQueueOptions{.transport = shape.transport,
                                       .uar = context_.uar(),
                                       .max_inline = shape.capacity.max_inline_data,
                                       .signal_all = options_.signal_all,
                                       .windows = shape.windows,
                                       .frames = {caps.frame_header_bytes, caps.frame_checksums}});

  WorkQueue* receives = shape.receive_entries != 0 ? &*receive_ : nullptr;
  if (srq_) receives = &srq_->datapath();
  if (is_raw) {
    // QueueDirectory::find_raw_receiver() says why the RQ takes the place of a send queue.
    TRY(raw_receive_index_.acquire(context_, std::exchange(receives, nullptr), options_.receive_cq,
                                   nullptr, nullptr));
  }
  return user_index_.acquire(context_, shape.send_blocks != 0 ? &*send_ : nullptr, options_.send_cq,
                             receives, options_.receive_cq, options_.raw_wqes);
}

// The fields that CREATE_QP sets and every transition repeats.
Result<> Qp::write_identity(Bytes qpc) const {
  const Pd* pd = pd_.get();
  if (pd == nullptr) pd = TRY(xrc_placeholders(context_))->pd.get();
  Qpc::St::set(qpc, service_of(type()));
  Qpc::PmState::set(qpc, hw::kPathMigrated);
  Qpc::Pd::set(qpc, pd->number());
  if (options_.send_cq != nullptr) Qpc::CqnSnd::set(qpc, raw(options_.send_cq->number()));
  if (options_.receive_cq != nullptr) Qpc::CqnRcv::set(qpc, raw(options_.receive_cq->number()));
  return {};
}

Result<> Qp::create_in_device(const QpShape& shape) {
  hw::Command<hw::CreateQpIn> command(ring_.pages().list_bytes());
  const Bytes qpc = command.section<hw::CreateQpIn::Qpc>();
  TRY(write_identity(qpc));
  // An XRC target has no index, because its CQEs carry that of the SRQ.
  Qpc::UserIndex::set(qpc,
                      type() == QpType::kXrcReceive ? Qpc::UserIndex::kMax : user_index_.value());
  Qpc::DbrAddr::set(qpc, record_.iova());
  Qpc::TsFormat::set(qpc, timestamp_format(context_.host().info().qp_clocks, type()));
  Qpc::Fre::set(qpc, type() == QpType::kUmr);
  Qpc::BlockLbMc::set(qpc, options_.block_own_multicast);
  Qpc::LogPageSize::set(qpc, ring_.pages().log_pages());
  ring_.pages().write(command.tail());
  if (type() != QpType::kXrcReceive) Qpc::UarPage::set(qpc, context_.uar().index);

  Qpc::NoSq::set(qpc, shape.send_blocks == 0);
  if (shape.send_blocks != 0) Qpc::LogSqSize::set(qpc, std::countr_zero(shape.send_blocks));

  if (is_xrc(type())) {
    const XrcPlaceholders* none = TRY(xrc_placeholders(context_));
    Qpc::RqType::set(qpc, hw::RqType::kSrq);
    Qpc::SrqnRmpnXrqn::set(qpc, none->srq->number());
    Qpc::Xrcd::set(qpc, xrcd_ ? xrcd_->number() : none->xrcd->number());
    Qpc::CqnRcv::set(qpc, raw(none->cq->number()));
    if (options_.send_cq == nullptr) Qpc::CqnSnd::set(qpc, raw(none->cq->number()));
  } else if (srq_) {
    Qpc::RqType::set(qpc, hw::RqType::kSrq);
    Qpc::SrqnRmpnXrqn::set(qpc, srq_->number());
  } else if (shape.receive_entries == 0) {
    Qpc::RqType::set(qpc, hw::RqType::kZeroSize);
  } else {
    Qpc::LogRqSize::set(qpc, std::countr_zero(shape.receive_entries));
    Qpc::LogRqStride::set(qpc, std::countr_zero(shape.receive_stride / kSegmentBytes));
  }

  if (options_.scatter_to_cqe && context_.capabilities().scatter_to_cqe &&
      (type() == QpType::kRc || type() == QpType::kUc)) {
    Qpc::CsRes::set(qpc, hw::kScatterResponse32);
    // An unsignalled read would have no CQE to arrive in.
    if (type() == QpType::kRc && options_.signal_all) Qpc::CsReq::set(qpc, hw::kScatterRequest32);
  }

  object_ = TRY(FirmwareObject::create<hw::DestroyQpIn>(context_.host(), command));
  return {};
}

Result<> Qp::create_raw_queues() {
  raw_ = TRY(RawQueues::create(
      context_, pd_->number(), record_.iova(),
      {*send_, raw_send_ring_.pages(), options_.send_cq->number(), user_index_.value()},
      {*receive_, ring_.pages(), options_.receive_cq->number(), raw_receive_index_.value()}));
  return {};
}

Result<> Qp::create_target(const ibv_qp_attr& attr) {
  using hw::Dctc;
  hw::Command<hw::CreateDctIn> command;
  const Bytes dctc = command.section<hw::CreateDctIn::DctContextEntry>();
  Dctc::Pd::set(dctc, pd_->number());
  Dctc::SrqnXrqn::set(dctc, srq_->number());
  Dctc::Cqn::set(dctc, options_.receive_cq->number());
  Dctc::UserIndex::set(dctc, user_index_.value());
  Dctc::DcAccessKey::set(dctc, options_.access_key);
  Dctc::Rre::set(dctc, (attr.qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0);
  Dctc::Rwe::set(dctc, (attr.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) != 0);
  if ((attr.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) != 0) {
    Dctc::Rae::set(dctc, true);
    Dctc::AtomicMode::set(dctc, hw::kAtomicModeStandard);
  }
  Dctc::Port::set(dctc, attr.port_num);
  Dctc::PkeyIndex::set(dctc, attr.pkey_index);
  Dctc::CounterSetId::set(dctc, context_.host().info().counter_set(attr.port_num));
  Dctc::Mtu::set(dctc, attr.path_mtu);
  Dctc::MinRnrNak::set(dctc, attr.min_rnr_timer);
  const ibv_global_route& route = attr.ah_attr.grh;
  Dctc::Tclass::set(dctc, route.traffic_class);
  Dctc::FlowLabel::set(dctc, route.flow_label);
  Dctc::MyAddrIndex::set(dctc, route.sgid_index);
  Dctc::HopLimit::set(dctc, route.hop_limit);
  if (context_.host().info().is_ethernet()) Dctc::EthPrio::set(dctc, attr.ah_attr.sl);
  object_ = TRY(FirmwareObject::create<hw::DestroyDctIn>(context_.host(), command));
  return {};
}

void Qp::hand_to_program(mlx5dv_qp& out) {
  const auto describe = [](const WorkQueue& queue, auto& ring) {
    ring = {queue.ring(), queue.depth() != 0 ? queue.index_mask() + 1 : 0,
            1U << queue.log_stride()};
  };
  describe(*send_, out.sq);
  describe(*receive_, out.rq);
  out.dbrec = record_.as<u32>();
  // The page is not write-combined, so there is no BlueFlame. The model's owner has no such page.
  u8* page = context_.uar().page_for_program();
  out.bf = {page != nullptr ? page + hw::kUarSendDoorbell : nullptr, 0};
  out.comp_mask = 0;
  if (send_->depth() != 0) context_.uar().hand_to_program(number());
}

Result<> Qp::destroy() {
  const std::lock_guard lock(mutex_);
  if (!groups_.empty() && !context_.host().failed()) {
    return fail(EBUSY, "it is still attached to {} multicast groups; detach it first",
                groups_.size());
  }
  TRY(raw_ ? raw_->destroy() : object_.destroy());
  TRY(raw_receive_index_.release());
  return user_index_.release();
}

Result<Qp::Membership> Qp::membership(const ibv_gid& group, Lid lid) const {
  if (type() != QpType::kUd) return fail(EINVAL, "only a UD QP takes part in multicast");
  if (context_.host().info().is_ethernet()) {
    if (ib::is_group(std::to_array(group.raw))) return Membership{std::to_array(group.raw), lid};
    return fail(EINVAL, "a multicast GID starts with ff, or holds an IPv4 address in 224.0.0.0/4");
  }
  if (group.raw[0] != 0xff) return fail(EINVAL, "a multicast GID starts with ff");
  if (raw(lid) < 0xc000 || raw(lid) == 0xffff) {
    return fail(EINVAL, "LID {:#x} is not a multicast LID, which is 0xc000 to 0xfffe", raw(lid));
  }
  return Membership{std::to_array(group.raw), lid};
}

Result<> Qp::attach(const ibv_gid& group, Lid lid) {
  const Membership wanted = TRY(membership(group, lid));
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(groups_, wanted) != groups_.end()) return {};
  // The device knows a group by its GID alone.
  if (std::ranges::count(groups_, wanted.group, &Membership::group) == 0) {
    TRY(change_membership<hw::AttachToMcgIn>(context_.host(), number(), wanted.group));
  }
  groups_.push_back(wanted);
  return {};
}

Result<> Qp::detach(const ibv_gid& group, Lid lid) {
  const Membership wanted = TRY(membership(group, lid));
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(groups_, wanted);
  if (found == groups_.end()) return fail(EINVAL, "it is not attached to that group");
  if (std::ranges::count(groups_, wanted.group, &Membership::group) == 1 &&
      !context_.host().failed()) {
    TRY(change_membership<hw::DetachFromMcgIn>(context_.host(), number(), wanted.group));
  }
  groups_.erase(found);
  return {};
}

}  // namespace uhca::verbs
