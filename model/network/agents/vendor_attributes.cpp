// Mellanox's vendor class, and the two of its attributes that SMPs also carry.
#include "model/network/agents/attributes.h"
#include "model/network/agents/registers.h"

namespace uhca::model {
namespace {

// A port has two groups of counters. Each bit is a set of counters by service level that the group
// can be given.
constexpr std::array<u32, 2> kGroupChoices{0x007, 0x106};

ib::RegisterStatus access_by_tlv(const AttributeRequest& request) {
  using enum ib::RegisterStatus;
  using Access = ib::RegisterAccess;
  const Bytes out = request.out;
  if (Access::Type::get(out) != Access::kOperationType ||
      Access::Length::get(out) != Access::kOperationLength ||
      Access::ContentsType::get(out) != Access::kContentsType) {
    return kUnknownTlv;
  }
  // mstflint puts the MAD's class here.
  const u32 access_class = Access::Class::get(out);
  if (access_class != UMAD_CLASS_SUBN_LID_ROUTED && access_class != ib::kMellanoxClass)
    return kBadClass;
  // A Get may have passed with no M_Key, so it must change nothing.
  const bool write = request.set && Access::Method::get(out) == Access::kWrite;
  if (!write && Access::Method::get(out) != Access::kRead) return kBadMethod;
  const size_t words = Access::ContentsLength::get(out);  // They include the TLV's own first word.
  const Bytes room = Access::Contents::of(out);
  if (words < 2 || (words - 1) * sizeof(u32) > room.size()) return kBadParameter;
  return access_baseboard_register({request.subnet, request.entry.node}, Access::Register::get(out),
                                   write, room.first((words - 1) * sizeof(u32)));
}

// The MAD succeeds even if the register's access does not.
MadStatus serve_register(const AttributeRequest& request) {
  std::copy_n(request.in.begin(), request.out.size(), request.out.begin());
  ib::RegisterAccess::Status::set(request.out, access_by_tlv(request));
  ib::RegisterAccess::IsResponse::set(request.out, true);
  return MadStatus::kOk;
}

MadStatus serve_counter_groups(const AttributeRequest& request) {
  using ib::CounterGroups;
  Node& node = request.node();
  if (request.modifier > node.port_count()) return MadStatus::kInvalid;
  const u8 port =
      request.modifier == 0 && !node.is_switch ? request.entry.number : request.modifier;
  if (request.set) {
    const std::array<u8, 2> wanted{static_cast<u8>(CounterGroups::First::get(request.in)),
                                   static_cast<u8>(CounterGroups::Second::get(request.in))};
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] >= 32 || (kGroupChoices[i] >> wanted[i] & 1) == 0) return MadStatus::kInvalid;
    }
    node.edit_baseboard().memory.counter_groups[port] = wanted;
  }
  const auto& chosen = node.baseboard().memory.counter_groups;
  const auto [first, second] = chosen.contains(port) ? chosen.at(port) : std::array<u8, 2>{0, 1};
  CounterGroups::First::set(request.out, first);
  CounterGroups::Second::set(request.out, second);
  return MadStatus::kOk;
}

MadStatus serve_vendor_information(u16 attribute, const AttributeRequest& request) {
  const Bytes out = request.out;
  switch (attribute) {
    case UMAD_ATTR_CLASS_PORT_INFO:
      describe_class(out, 0);
      return MadStatus::kOk;
    case ib::kGeneralInfoAttribute:
      describe_general_info({request.subnet, request.entry.node}, out);
      ib::GeneralInfo::HasRegisters::set(out, true);
      return MadStatus::kOk;
    case ib::kCounterGroupInfoAttribute:
      if (request.modifier > request.node().port_count()) return MadStatus::kInvalid;
      ib::CounterGroupInfo::GroupCount::set(out, kGroupChoices.size());
      ib::CounterGroupInfo::FirstChoices::set(out, kGroupChoices[0]);
      ib::CounterGroupInfo::SecondChoices::set(out, kGroupChoices[1]);
      return MadStatus::kOk;
    default:
      return MadStatus::kUnsupported;
  }
}

}  // namespace

MadStatus serve_vendor_attribute(u16 attribute, const AttributeRequest& request) {
  if (attribute == ib::kRegisterAttribute) return serve_register(request);
  if (attribute == ib::kConfigSpaceAttribute) return serve_config_space(request);
  if (attribute == ib::kCounterGroupsAttribute) return serve_counter_groups(request);
  return request.set ? MadStatus::kUnsupported : serve_vendor_information(attribute, request);
}

MadStatus serve_vendor_smp(u16 attribute, const AttributeRequest& request) {
  if (attribute == ib::kRegisterAttribute) return serve_register(request);
  // The data begins with room for a key, as the vendor class's does.
  AttributeRequest rest = request;
  rest.in = request.in.subspan(sizeof(u64));
  rest.out = request.out.subspan(sizeof(u64));
  return serve_config_space(rest);
}

}  // namespace uhca::model
