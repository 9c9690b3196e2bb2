// DEVX: a program's own firmware commands. They go to the daemon as the driver's do, so it notes
// what they make, and destroys what is left.
#include "hw/layout/caps.h"
#include "hw/layout/cq.h"
#include "hw/layout/dct.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/qp.h"
#include "hw/layout/srq.h"
#include "provider/direct/object.h"

namespace uhca::provider {

using hw::Opcode;

struct ObjectKind {
  Opcode create;
  size_t create_bytes;
  verbs::FirmwareObject (*own)(verbs::Host& host, u32 number);
  Handle::Rank rank;
  std::optional<verbs::ObjectKind> events;
  std::optional<Opcode> query;
  std::span<const Opcode> changes;
};

namespace {

constexpr std::array kQpChanges{Opcode::kRst2initQp, Opcode::kInit2initQp, Opcode::kInit2rtrQp,
                                Opcode::kRtr2rtsQp,  Opcode::kRts2rtsQp,   Opcode::kSqerr2rtsQp,
                                Opcode::k2errQp,     Opcode::k2rstQp};
constexpr std::array kRmpChanges{Opcode::kModifyRmp};
constexpr std::array kCqChanges{Opcode::kModifyCq};

template <class Create, class Destroy>
constexpr ObjectKind kind_of(Handle::Rank rank, std::optional<verbs::ObjectKind> events = {},
                             std::optional<Opcode> query = {},
                             std::span<const Opcode> changes = {}) {
  return {Create::kOpcode, Create::kBytes, verbs::FirmwareObject::own<Destroy>, rank, events,
          query,           changes};
}

using Rank = Handle::Rank;
constexpr ObjectKind kQpKind = kind_of<hw::CreateQpIn, hw::DestroyQpIn>(
    Rank::kQp, verbs::ObjectKind::kQp, Opcode::kQueryQp, kQpChanges);
constexpr std::array kObjectKinds{
    kQpKind,
    kind_of<hw::CreateDctIn, hw::DestroyDctIn>(Rank::kQp, {}, Opcode::kQueryDct),
    kind_of<hw::CreateRmpIn, hw::DestroyRmpIn>(Rank::kSrq, verbs::ObjectKind::kSrq,
                                               Opcode::kQueryRmp, kRmpChanges),
    kind_of<hw::CreateCqIn, hw::DestroyCqIn>(Rank::kCq, verbs::ObjectKind::kCq, Opcode::kQueryCq,
                                             kCqChanges),
    kind_of<hw::CreateMkeyIn, hw::DestroyMkeyIn>(Rank::kKey, {}, Opcode::kQueryMkey),
    kind_of<hw::AllocPdIn, hw::DeallocPdIn>(Rank::kDomain),
};

constexpr std::array kGeneralCommands{Opcode::kNop, Opcode::kQueryHcaCap,
                                      Opcode::kQuerySpecialContexts, Opcode::kQueryLag,
                                      Opcode::kQueryHcaVportContext};

bool is_among(Opcode opcode, std::span<const Opcode> opcodes) {
  return std::ranges::find(opcodes, opcode) != opcodes.end();
}

// A program's command, and the room for its reply.
struct Exchange {
  static Result<Exchange> of(const void* in, size_t in_bytes, void* out, size_t out_bytes) {
    constexpr size_t kMostBytes = 1 << 20;
    if (in_bytes < hw::MboxIn::kBytes || out_bytes < hw::MboxOut::kBytes || in_bytes > kMostBytes)
      return fail(EINVAL, "a command has 16 bytes to 1 MiB, and its reply at least 16 bytes");
    Exchange exchange{copy_of(ConstBytes(static_cast<const u8*>(in), in_bytes)),
                      Bytes(static_cast<u8*>(out), out_bytes)};
    hw::MboxIn::Uid::set(exchange.in, 0);  // Linux puts its own there too.
    return exchange;
  }

  Opcode opcode() const { return hw::opcode_of(in); }

  Result<> run(Session& session) const {
    TRY(session.host().execute_as_is(in, out));
    if (hw::MboxOut::Status::get(out) == 0) return {};
    return fail(EREMOTEIO, "firmware refused command {:#x} with status {:#x} and syndrome {:#x}",
                raw(opcode()), hw::MboxOut::Status::get(out), hw::MboxOut::Syndrome::get(out));
  }

  std::vector<u8> in;
  Bytes out;
};

// A command must not give the device an address of the program's choosing.
Result<> check_addresses(ConstBytes in) {
  const Opcode opcode = hw::opcode_of(in);
  if (opcode == Opcode::kCreateMkey) {
    const ConstBytes mkc = hw::CreateMkeyIn::MemoryKeyMkeyEntry::of(in);
    const u32 mode = hw::Mkc::AccessMode42::get(mkc) << 2 | hw::Mkc::AccessMode10::get(mkc);
    if (mode != raw(hw::AccessMode::kKlm) && mode != raw(hw::AccessMode::kKsm))
      return fail(EOPNOTSUPP, "DEVX makes only indirect keys: use ibv_reg_mr for memory");
  } else if (opcode == Opcode::kModifyCq) {
    if (hw::MboxIn::OpMod::get(in) != raw(hw::CqChange::kModerate))
      return fail(EOPNOTSUPP, "DEVX cannot resize a CQ");
  } else if (opcode == Opcode::kRst2initQp && in.size() >= hw::Rst2initQpIn::kBytes) {
    if (hw::Qpc::Rlky::get(hw::Rst2initQpIn::Qpc::of(in)) != 0)
      return fail(EPERM, "the reserved lkey is for the driver alone");
  }
  return {};
}

// A program may leave room for only the first capabilities. It must not count on the card's page
// faults unless the bus pages on demand, since the driver serves none.
Result<> query_capabilities(Session& session, const Exchange& command) {
  std::vector<u8> whole(std::max(hw::QueryHcaCapOut::kBytes, command.out.size()));
  Result<> done = Exchange{command.in, whole}.run(session);
  const bool general = hw::MboxIn::OpMod::get(command.in) >> 1 == raw(hw::CapabilityType::kGeneral);
  if (general && !session.host().bus().can_follow())
    hw::CmdHcaCap::Pg::set(hw::QueryHcaCapOut::Capability::of(whole), false);
  std::copy_n(whole.begin(), command.out.size(), command.out.begin());
  return done;
}

int general_cmd(ibv_context* context, const void* in, size_t in_bytes, void* out,
                size_t out_bytes) {
  return run_direct(context, "devx_general_cmd", [&](Session& session) -> Result<> {
    const Exchange command = TRY(Exchange::of(in, in_bytes, out, out_bytes));
    if (!is_among(command.opcode(), kGeneralCommands))
      return fail(EOPNOTSUPP, "command {:#x} is not a supported query", raw(command.opcode()));
    return command.opcode() == Opcode::kQueryHcaCap ? query_capabilities(session, command)
                                                    : command.run(session);
  });
}

int query_eqn(ibv_context* context, u32 vector, u32* number) {
  return run_direct(context, "devx_query_eqn", [&](Session& session) -> Result<> {
    if (vector != 0) return fail(EINVAL, "the only completion vector is 0, not {}", vector);
    *number = raw(session.host().info().completion_eq);
    return {};
  });
}

mlx5dv_devx_obj* obj_create(ibv_context* context, const void* in, size_t in_bytes, void* out,
                            size_t out_bytes) {
  return run_direct(context, "devx_obj_create", [&](Session& session) -> Result<mlx5dv_devx_obj*> {
    Exchange command = TRY(Exchange::of(in, in_bytes, out, out_bytes));
    const auto* kind = std::ranges::find(kObjectKinds, command.opcode(), &ObjectKind::create);
    if (kind == kObjectKinds.end())
      return fail(EOPNOTSUPP, "command {:#x} makes no supported object", raw(command.opcode()));
    if (in_bytes < kind->create_bytes)
      return fail(EINVAL, "the command has {} bytes of {}", in_bytes, kind->create_bytes);
    TRY(check_addresses(command.in));
    auto handle = std::make_unique<ObjectHandle>(kind->rank, context, *kind);
    handle->umems = TRY(resolve_umems(context, command.in));
    hw::MboxIn::Uid::set(command.in, hw::kProgramsUid);
    TRY(command.run(session));
    const u32 number = hw::ObjectNumber::get(command.out);
    handle->object = kind->own(session.host(), number);
    if (kind->events) handle->id = verbs::ObjectId{*kind->events, number};
    if (kind->create == Opcode::kCreateQp)
      session.context().uar().hand_to_program(QpNumber{number});
    if (kind->create == Opcode::kCreateCq)
      session.context().uar().hand_to_program(CqNumber{number});
    return session.keep(std::move(handle));
  });
}

enum class Purpose : u8 { kQuery, kChange };

Result<> run_about(Session& session, const ObjectKind& kind, u32 number, Purpose purpose,
                   const Exchange& command) {
  if (purpose == Purpose::kQuery ? command.opcode() != kind.query
                                 : !is_among(command.opcode(), kind.changes)) {
    return fail(EINVAL, "command {:#x} does not {} this kind of object", raw(command.opcode()),
                purpose == Purpose::kQuery ? "query" : "modify");
  }
  if (const u32 named = hw::ObjectNumber::get(command.in); named != number)
    return fail(EINVAL, "the command is about object {:#x}", named);
  TRY(check_addresses(command.in));
  return command.run(session);
}

// A card reads a QP's record only after its doorbell, so UCX does not clear it between two lives of
// the QP. The model may read it at any time. A record that has never counted may be read-only.
void forget_posts(const UmemUses& umems) {
  if (umems.send_counter != nullptr && load_be<u32>(umems.send_counter) != 0)
    store_be<u32>(umems.send_counter, 0);
}

template <Purpose kPurpose>
int obj_command(mlx5dv_devx_obj* object, const void* in, size_t in_bytes, void* out,
                size_t out_bytes) {
  const auto& handle = static_cast<ObjectHandle&>(*object);
  const u32 number = handle.object.number();
  return run_verb(handle.context(), kPurpose == Purpose::kQuery ? "query_devx" : "modify_devx",
                  number, [&](Session& session) -> Result<> {
                    const Exchange command = TRY(Exchange::of(in, in_bytes, out, out_bytes));
                    TRY(run_about(session, handle.kind, number, kPurpose, command));
                    if (command.opcode() == Opcode::kRst2initQp) forget_posts(handle.umems);
                    return {};
                  });
}

template <Purpose kPurpose>
int qp_command(ibv_qp* qp, const void* in, size_t in_bytes, void* out, size_t out_bytes) {
  return run_direct(qp->context, "devx_qp", [&](Session& session) -> Result<> {
    verbs::Qp& object = *TRY(object_of(session, qp));
    TRY(run_about(session, kQpKind, raw(object.number()), kPurpose,
                  TRY(Exchange::of(in, in_bytes, out, out_bytes))));
    if (kPurpose == Purpose::kChange) qp->state = TRY(object.follow_device());
    return {};
  });
}

int obj_destroy(mlx5dv_devx_obj* object) {
  auto& handle = static_cast<ObjectHandle&>(*object);
  return run_verb(handle.context(), "destroy_devx", handle.object.number(),
                  [&](Session& session) -> Result<> {
                    TRY(session.destroy_subscribed(handle.object, handle.id, handle.subscriptions));
                    session.drop(handle);
                    return {};
                  });
}

}  // namespace

void add_command_calls(ipc::DirectVerbs& verbs) {
  verbs.devx_general_cmd = general_cmd;
  verbs.devx_query_eqn = query_eqn;
  verbs.devx_obj_create = obj_create;
  verbs.devx_obj_modify = obj_command<Purpose::kChange>;
  verbs.devx_obj_query = obj_command<Purpose::kQuery>;
  verbs.devx_obj_query_async = [](auto...) { return errno = EOPNOTSUPP; };
  verbs.devx_obj_destroy = obj_destroy;
  verbs.devx_qp_modify = qp_command<Purpose::kChange>;
  verbs.devx_qp_query = qp_command<Purpose::kQuery>;
}

}  // namespace uhca::provider
