#include "device/ledger.h"

#include <fcntl.h>

#include <algorithm>

#include "hw/command.h"
#include "hw/layout/cq.h"
#include "hw/layout/dct.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/port.h"
#include "hw/layout/qp.h"
#include "hw/layout/raw_queues.h"
#include "hw/layout/srq.h"

namespace uhca::device {
namespace {

enum class Effect : u8 { kCreates, kUses, kDestroys };

struct ObjectCommand {
  Effect effect;
  ObjectType type;
  size_t in_bytes;
  size_t out_bytes;
  u64 (*number)(ConstBytes);  // from the output of a command that creates, else from the input
};
using ObjectCommands = std::map<hw::Opcode, ObjectCommand>;

template <class In, class Number = hw::ObjectNumber>
void add_command(ObjectCommands& all, Effect effect, ObjectType type) {
  const auto number = [](ConstBytes bytes) -> u64 { return Number::get(bytes); };
  all[In::kOpcode] = {effect, type, In::kBytes, In::Out::kBytes, number};
}

template <class Creates, class Destroys, class... Uses>
void add_commands(ObjectCommands& all, ObjectType type) {
  add_command<Creates>(all, Effect::kCreates, type);
  add_command<Destroys>(all, Effect::kDestroys, type);
  (add_command<Uses>(all, Effect::kUses, type), ...);
}

ObjectCommands object_commands() {
  using namespace hw;
  using enum Effect;
  using enum ObjectType;
  ObjectCommands all;
  add_commands<CreateQpIn, DestroyQpIn, QueryQpIn, Rst2initQpIn, Init2initQpIn, Init2rtrQpIn,
               Rtr2rtsQpIn, Rts2rtsQpIn, Sqerr2rtsQpIn, Rts2sqdQpIn, Sqd2sqdQpIn, Sqd2rtsQpIn,
               Qp2errIn, Qp2rstIn, AttachToMcgIn, DetachFromMcgIn>(all, kQp);
  add_commands<CreateDctIn, DestroyDctIn, QueryDctIn>(all, kDct);
  add_commands<CreateMkeyIn, DestroyMkeyIn, QueryMkeyIn>(all, kKey);
  add_commands<CreateRmpIn, DestroyRmpIn, QueryRmpIn, ModifyRmpIn>(all, kSrq);
  add_commands<CreateXrcSrqIn, DestroyXrcSrqIn, QueryXrcSrqIn, ArmXrcSrqIn>(all, kXrcSrq);
  add_commands<CreateCqIn, DestroyCqIn, QueryCqIn, ModifyCqIn>(all, kCq);
  add_commands<CreateSqIn, DestroySqIn, QuerySqIn, ModifySqIn>(all, kSq);
  add_commands<CreateRqIn, DestroyRqIn, QueryRqIn, ModifyRqIn>(all, kRq);
  add_commands<CreateTisIn, DestroyTisIn>(all, kTis);
  add_commands<CreateTirIn, DestroyTirIn>(all, kTir);
  add_commands<AllocTransportDomainIn, DeallocTransportDomainIn>(all, kTransportDomain);
  add_commands<AllocXrcdIn, DeallocXrcdIn>(all, kXrcd);
  add_commands<AllocPdIn, DeallocPdIn>(all, kPd);
  add_commands<AllocUarIn, DeallocUarIn>(all, kUar);
  add_command<AllocMemicIn, AllocMemicOut::MemicStartAddr>(all, kCreates, kDeviceMemory);
  add_command<DeallocMemicIn, DeallocMemicIn::MemicStartAddr>(all, kDestroys, kDeviceMemory);
  return all;
}

bool changes_nothing(ConstBytes in) {
  using enum hw::Opcode;
  switch (hw::opcode_of(in)) {
    case kNop:
    case kQueryHcaCap:
    case kQueryAdapter:
    case kQuerySpecialContexts:
    case kQueryLag:
    case kQueryHcaVportContext:
    case kQueryHcaVportGid:
    case kQueryHcaVportPkey:
      return true;
    case kQueryVportCounter:
      return hw::QueryVportCounterIn::Clear::get(in) == 0;
    case kAccessReg:
      return hw::AccessRegisterIn::OpMod::get(in) == raw(hw::RegisterAccess::kRead);
    default:
      return false;
  }
}

// Lists the objects that a new one would depend on.
std::vector<ObjectKey> named_by(ConstBytes in) {
  using namespace hw;
  using enum ObjectType;
  switch (opcode_of(in)) {
    case Opcode::kCreateQp: {
      const ConstBytes qpc = CreateQpIn::Qpc::of(in);
      std::vector<ObjectKey> named{{kPd, Qpc::Pd::get(qpc)}};
      const auto receives = static_cast<RqType>(Qpc::RqType::get(qpc));
      if (Qpc::NoSq::get(qpc) == 0)
        named.insert(named.end(), {{kCq, Qpc::CqnSnd::get(qpc)}, {kUar, Qpc::UarPage::get(qpc)}});
      if (receives != RqType::kZeroSize) named.push_back({kCq, Qpc::CqnRcv::get(qpc)});
      if (receives == RqType::kSrq) named.push_back({kSrq, Qpc::SrqnRmpnXrqn::get(qpc)});
      return named;
    }
    case Opcode::kCreateDct: {
      const ConstBytes dctc = CreateDctIn::DctContextEntry::of(in);
      return {{kPd, Dctc::Pd::get(dctc)},
              {kCq, Dctc::Cqn::get(dctc)},
              {kSrq, Dctc::SrqnXrqn::get(dctc)}};
    }
    case Opcode::kCreateRmp:
      return {{kPd, Wq::Pd::get(Rmpc::Wq::of(CreateRmpIn::Ctx::of(in)))}};
    case Opcode::kCreateCq:
      return {{kUar, Cqc::UarPage::get(CreateCqIn::CqContext::of(in))}};
    case Opcode::kCreateMkey:
      return {{kPd, Mkc::Pd::get(CreateMkeyIn::MemoryKeyMkeyEntry::of(in))}};
    default:
      return {};
  }
}

// Keeps what it will take to share or destroy the object.
void note_details(ConstBytes in, Object& object) {
  using namespace hw;
  const Opcode opcode = opcode_of(in);
  if (opcode == Opcode::kAllocMemic) {
    object.bytes = AllocMemicIn::MemicSize::get(in);
  } else if (opcode == Opcode::kCreateQp) {
    const ConstBytes context = CreateQpIn::Qpc::of(in);
    if (Qpc::St::get(context) == raw(ServiceType::kXrc) && Qpc::NoSq::get(context) != 0) {
      object.xrcd = Qpc::Xrcd::get(context);
    }
  } else if (opcode == Opcode::kRst2initQp || opcode == Opcode::k2errQp ||
             opcode == Opcode::k2rstQp) {
    object.left_reset = opcode != Opcode::k2rstQp;
  } else if (opcode == Opcode::kAttachToMcg || opcode == Opcode::kDetachFromMcg) {
    const auto group = from_bytes<std::array<u8, 16>>(AttachToMcgIn::MulticastGid::of(in));
    if (opcode == Opcode::kAttachToMcg) {
      object.groups.insert(group);
    } else {
      object.groups.erase(group);
    }
  }
}

}  // namespace

Result<> Ledger::execute(ConstBytes in, Bytes out) {
  if (in.size() < hw::MboxIn::kBytes || out.size() < hw::MboxOut::kBytes) {
    return fail(EINVAL, "a command or its output is shorter than its header");
  }
  const hw::Opcode opcode = hw::opcode_of(in);
  // This is never destroyed, because a static object may still run commands at exit.
  static const auto& commands = *new ObjectCommands(object_commands());
  if (!commands.contains(opcode)) {
    if (changes_nothing(in)) return registry_.device().execute(in, out);
    return fail(EPERM, "command {:#x} is for the device's owner alone", raw(opcode));
  }
  const ObjectCommand& command = commands.at(opcode);
  if (in.size() < command.in_bytes || out.size() < command.out_bytes) {
    return fail(EINVAL, "command {:#x} or its output is too short", raw(opcode));
  }

  // Under Linux, firmware knows each context's uid, and makes this check itself.
  if (hw::MboxIn::Uid::get(in) == hw::kProgramsUid) {
    for (const ObjectKey named : named_by(in)) {
      if (registry_.find(named) != nullptr && !holdings_.contains(named))
        return fail(EREMOTEIO, "{} {:#x} belongs to another context", name_of(named.type),
                    named.number);
    }
    std::vector<u8> checked = copy_of(in);
    hw::MboxIn::Uid::set(checked, 0);
    return execute(checked, out);
  }

  if (command.effect == Effect::kCreates) {
    TRY(registry_.device().execute(in, out));
    const ObjectKey key{command.type, command.number(out)};
    note_details(in, registry_.add(key));
    holdings_[key] = 1;
    pair_halves(in, key);
    if (key.type == ObjectType::kTransportDomain) registry_.steering().count_domains(1);
    return {};
  }

  const ObjectKey key{command.type, command.number(in)};
  Object* object = TRY(held(key));
  if (command.effect == Effect::kUses) {
    TRY(registry_.device().execute(in, out));
    note_details(in, *object);
    return {};
  }

  if (!object->groups.empty()) {
    return fail(EBUSY, "QP {:#x} is attached to a multicast group: detach it first", key.number);
  }
  TRY(registry_.release(key));
  if (key.type == ObjectType::kRq) {
    std::erase_if(unpaired_rqs_, [&](const auto& rq) { return rq.second == key.number; });
  }
  if (--holdings_[key] == 0) holdings_.erase(key);
  std::ranges::fill(out, 0);
  return {};
}

Result<u32> Ledger::open_xrcd(Fd file, int open_flags) {
  if (const auto existing = registry_.xrcd_of(file.get())) {
    if ((open_flags & O_EXCL) != 0) {
      return fail(EINVAL, "the file has an XRC domain already, and O_EXCL is set");
    }
    hold_again({ObjectType::kXrcd, *existing});
    return *existing;
  }
  if (file && (open_flags & O_CREAT) == 0) {
    return fail(EAGAIN, "the file has no XRC domain, and O_CREAT is not set");
  }
  const u32 xrcd = hw::AllocXrcdOut::Xrcd::get(TRY(hw::Command<hw::AllocXrcdIn>().run(*this)));
  if (file) registry_.bind_xrcd(xrcd, std::move(file));
  return xrcd;
}

Result<> Ledger::open_xrc_target(u32 xrcd, QpNumber qp) {
  TRY(held({ObjectType::kXrcd, xrcd}));
  const ObjectKey key{ObjectType::kQp, raw(qp)};
  const Object* target = registry_.find(key);
  if (target == nullptr || target->xrcd != xrcd) {
    return fail(EINVAL, "XRC domain {:#x} has no target QP {:#x}", xrcd, raw(qp));
  }
  hold_again(key);
  return {};
}

Result<u32> Ledger::add_flow_rule(const verbs::FlowRule& rule) {
  if (!rule.drops) TRY(held({ObjectType::kTir, rule.tir}));
  const ObjectKey key{ObjectType::kFlowRule, TRY(registry_.steering().add(rule))};
  registry_.add(key);
  holdings_[key] = 1;
  return key.number;
}

Result<> Ledger::remove_flow_rule(u32 number) {
  const ObjectKey key{ObjectType::kFlowRule, number};
  TRY(held(key));
  TRY(registry_.release(key));
  holdings_.erase(key);
  return {};
}

// The SQ of a raw packet QP is made after its RQ, and has the same doorbell record.
void Ledger::pair_halves(ConstBytes in, ObjectKey key) {
  if (key.type == ObjectType::kRq) {
    unpaired_rqs_[hw::Wq::DbrAddr::get(hw::Rqc::Wq::of(hw::CreateRqIn::Ctx::of(in)))] = key.number;
  } else if (key.type == ObjectType::kSq) {
    const auto rq =
        unpaired_rqs_.extract(hw::Wq::DbrAddr::get(hw::Sqc::Wq::of(hw::CreateSqIn::Ctx::of(in))));
    if (rq.empty()) return;
    registry_.find(key)->other_half = rq.mapped();
    registry_.find({ObjectType::kRq, rq.mapped()})->other_half = key.number;
  }
}

void Ledger::hold_again(ObjectKey key) {
  ++registry_.find(key)->holders;
  ++holdings_[key];
}

Result<Object*> Ledger::held(ObjectKey key) {
  if (holdings_.contains(key)) return registry_.find(key);
  return fail(EINVAL, "{} {:#x} does not belong to this context", name_of(key.type), key.number);
}

Result<Object*> Ledger::held(verbs::ObjectId id) {
  switch (id.kind) {
    case verbs::ObjectKind::kCq:
      return held({ObjectType::kCq, id.number});
    case verbs::ObjectKind::kQp:
      return held({ObjectType::kQp, id.number});
    case verbs::ObjectKind::kSq:
      return held({ObjectType::kSq, id.number});
    case verbs::ObjectKind::kRq:
      return held({ObjectType::kRq, id.number});
    case verbs::ObjectKind::kKey:
      return held({ObjectType::kKey, id.number});
    case verbs::ObjectKind::kSrq:
      const ObjectKey xrc{ObjectType::kXrcSrq, id.number};
      return held(holdings_.contains(xrc) ? xrc : ObjectKey{ObjectType::kSrq, id.number});
  }
  return fail(EINVAL, "there is no object of kind {}", raw(id.kind));
}

}  // namespace uhca::device
