#include "device/ledger.h"

#include <fcntl.h>

#include <algorithm>

#include "hw/command.h"
#include "hw/layout/cq.h"
#include "hw/layout/hca.h"
#include "hw/layout/key.h"
#include "hw/layout/port.h"
#include "hw/layout/qp.h"
#include "hw/layout/srq.h"

namespace uhca::device {
namespace {

enum class Effect : u8 { kCreates, kUses, kDestroys };

struct ObjectCommand {
  hw::Opcode opcode;
  Effect effect;
  ObjectType type;
  size_t in_bytes;
  size_t out_bytes;
  u64 (*number)(ConstBytes);  // from the output of a command that creates, else from the input
};

template <class In, class Number = hw::ObjectNumber>
constexpr ObjectCommand object_command(Effect effect, ObjectType type) {
  return {In::kOpcode, effect,          type,
          In::kBytes,  In::Out::kBytes, [](ConstBytes bytes) -> u64 { return Number::get(bytes); }};
}

const ObjectCommand* find_object_command(hw::Opcode opcode) {
  using namespace hw;
  using enum Effect;
  using enum ObjectType;
  static constexpr std::array kCommands{
      object_command<CreateQpIn>(kCreates, kQp),
      object_command<Rst2initQpIn>(kUses, kQp),
      object_command<Init2initQpIn>(kUses, kQp),
      object_command<Init2rtrQpIn>(kUses, kQp),
      object_command<Rtr2rtsQpIn>(kUses, kQp),
      object_command<Rts2rtsQpIn>(kUses, kQp),
      object_command<Sqerr2rtsQpIn>(kUses, kQp),
      object_command<Qp2errIn>(kUses, kQp),
      object_command<Qp2rstIn>(kUses, kQp),
      object_command<QueryQpIn>(kUses, kQp),
      object_command<AttachToMcgIn>(kUses, kQp),
      object_command<DetachFromMcgIn>(kUses, kQp),
      object_command<DestroyQpIn>(kDestroys, kQp),
      object_command<CreateMkeyIn>(kCreates, kKey),
      object_command<QueryMkeyIn>(kUses, kKey),
      object_command<DestroyMkeyIn>(kDestroys, kKey),
      object_command<CreateRmpIn>(kCreates, kSrq),
      object_command<ModifyRmpIn>(kUses, kSrq),
      object_command<QueryRmpIn>(kUses, kSrq),
      object_command<DestroyRmpIn>(kDestroys, kSrq),
      object_command<CreateXrcSrqIn>(kCreates, kXrcSrq),
      object_command<ArmXrcSrqIn>(kUses, kXrcSrq),
      object_command<QueryXrcSrqIn>(kUses, kXrcSrq),
      object_command<DestroyXrcSrqIn>(kDestroys, kXrcSrq),
      object_command<CreateCqIn>(kCreates, kCq),
      object_command<ModifyCqIn>(kUses, kCq),
      object_command<QueryCqIn>(kUses, kCq),
      object_command<DestroyCqIn>(kDestroys, kCq),
      object_command<AllocMemicIn, AllocMemicOut::MemicStartAddr>(kCreates, kDeviceMemory),
      object_command<DeallocMemicIn, DeallocMemicIn::MemicStartAddr>(kDestroys, kDeviceMemory),
      object_command<AllocXrcdIn>(kCreates, kXrcd),
      object_command<DeallocXrcdIn>(kDestroys, kXrcd),
      object_command<AllocPdIn>(kCreates, kPd),
      object_command<DeallocPdIn>(kDestroys, kPd),
      object_command<AllocUarIn>(kCreates, kUar),
      object_command<DeallocUarIn>(kDestroys, kUar),
  };
  const auto* found = std::ranges::find(kCommands, opcode, &ObjectCommand::opcode);
  return found == kCommands.end() ? nullptr : found;
}

bool changes_nothing(ConstBytes in) {
  using enum hw::Opcode;
  switch (hw::opcode_of(in)) {
    case kNop:
    case kQueryHcaCap:
    case kQueryAdapter:
    case kQuerySpecialContexts:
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
  const ObjectCommand* command = find_object_command(opcode);
  if (command == nullptr) {
    if (changes_nothing(in)) return registry_.device().execute(in, out);
    return fail(EPERM, "command {:#x} is for the device's owner alone", raw(opcode));
  }
  if (in.size() < command->in_bytes || out.size() < command->out_bytes) {
    return fail(EINVAL, "command {:#x} or its output is too short", raw(opcode));
  }

  if (command->effect == Effect::kCreates) {
    TRY(registry_.device().execute(in, out));
    const ObjectKey key{command->type, command->number(out)};
    note_details(in, registry_.add(key));
    holdings_[key] = 1;
    return {};
  }

  const ObjectKey key{command->type, command->number(in)};
  Object* object = TRY(held(key));
  if (command->effect == Effect::kUses) {
    TRY(registry_.device().execute(in, out));
    note_details(in, *object);
    return {};
  }

  if (!object->groups.empty()) {
    return fail(EBUSY, "QP {:#x} is attached to a multicast group: detach it first", key.number);
  }
  TRY(registry_.release(key));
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
    case verbs::ObjectKind::kKey:
      return held({ObjectType::kKey, id.number});
    case verbs::ObjectKind::kSrq:
      const ObjectKey xrc{ObjectType::kXrcSrq, id.number};
      return held(holdings_.contains(xrc) ? xrc : ObjectKey{ObjectType::kSrq, id.number});
  }
  return fail(EINVAL, "there is no object of kind {}", raw(id.kind));
}

}  // namespace uhca::device
