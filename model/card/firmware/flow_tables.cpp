// The flow tables of received frames. Firmware keeps their levels and groups, and the adapter their
// entries.
#include "hw/layout/flow.h"
#include "model/card/firmware/firmware.h"

namespace uhca::model {
namespace {

using hw::FlowContext;
using hw::FlowDestination;
using hw::FlowTableContext;

// Every command about a table names it at the same place.
using TableType = hw::DestroyFlowTableIn::TableType;
using TableId = hw::DestroyFlowTableIn::TableId;

template <class Capability>
u32 table_cap(const Firmware& firmware) {
  return Capability::get(
      hw::FlowTableNicCap::FlowTablePropertiesNicReceive::of(firmware.current.flow_table));
}

Checked<> check_table_type(ConstBytes in) {
  TRY(must_be_zero("other_vport", hw::CreateFlowTableIn::OtherVport::get(in)));
  return must_be("table_type", TableType::get(in), hw::kNicReceiveTable);
}

Checked<FlowTableRecord*> named_table(Firmware& firmware, ConstBytes in) {
  TRY(check_table_type(in));
  return firmware.objects.flow_tables.find(TableId::get(in));
}

FlowTable& steering_table(Firmware& firmware, ConstBytes in) {
  return firmware.nic().steering.tables.at(TableId::get(in));
}

Checked<> check_leads_on(Firmware& firmware, u32 level, u32 next) {
  const u32 next_level = TRY(firmware.objects.flow_tables.find(next))->level;
  if (next_level > level) return {};
  return refuse(hw::Status::kBadParameter, "a table of level {} cannot lead to one of level {}",
                level, next_level);
}

Checked<std::optional<u32>> decode_miss(Firmware& firmware, u32 level, ConstBytes context) {
  TRY(at_most("table_miss_action", FlowTableContext::TableMissAction::get(context), 1));
  if (FlowTableContext::TableMissAction::get(context) == 0) return std::nullopt;
  TRY(check_leads_on(firmware, level, FlowTableContext::TableMissId::get(context)));
  return FlowTableContext::TableMissId::get(context);
}

// Gives the outer headers of a mask or a value, if it has no bit that `allowed` lacks.
std::optional<FlowHeaders> headers_within(ConstBytes parameters, const FlowHeaders& allowed) {
  for (size_t byte = 0; byte < parameters.size(); ++byte) {
    if ((parameters[byte] & ~(byte < allowed.size() ? allowed[byte] : 0)) != 0) return std::nullopt;
  }
  return from_bytes<FlowHeaders>(hw::FteMatchParam::OuterHeaders::of(parameters));
}

Checked<std::vector<FlowTarget>> decode_targets(Firmware& firmware, u32 level, ConstBytes in) {
  using Destination = hw::DestFormatStruct;
  const ConstBytes context = hw::SetFteIn::FlowContext::of(in);
  const u32 action = FlowContext::Action::get(context);
  if (action != hw::kFlowDrop && action != hw::kFlowForward)
    return refuse(hw::Status::kBadParameter, "action {:#x} neither drops nor forwards", action);
  const u32 count = FlowContext::DestinationListSize::get(context);
  const u32 most = 1U << table_cap<hw::FlowTablePropLayout::LogMaxDestination>(firmware);
  const bool forwards = action == hw::kFlowForward;
  TRY(in_range("destination_list_size", count, forwards ? 1 : 0, forwards ? most : 0));
  TRY(must_be_zero("flow_counter_list_size", FlowContext::FlowCounterListSize::get(context)));
  const ConstBytes list = in.subspan(hw::SetFteIn::kBytes);
  if (list.size() < count * Destination::kBytes)
    return refuse(hw::Status::kBadInputLength, "the command is too short for {} destinations",
                  count);

  std::vector<FlowTarget> targets;
  for (size_t index = 0; index < count; ++index) {
    const ConstBytes destination = list.subspan(index * Destination::kBytes);
    const u32 kind = Destination::DestinationType::get(destination);
    const u32 number = Destination::DestinationId::get(destination);
    TRY(in_range("destination_type", kind, raw(FlowDestination::kTable),
                 raw(FlowDestination::kTir)));
    if (kind == raw(FlowDestination::kTir)) {
      TRY(firmware.objects.tirs.find(number));
    } else if (hw::SetFteIn::IgnoreFlowLevel::get(in) != 0) {
      TRY(firmware.objects.flow_tables.find(number));
    } else {
      TRY(check_leads_on(firmware, level, number));
    }
    targets.push_back({static_cast<FlowDestination>(kind), number});
  }
  return targets;
}

auto entries_of(FlowTable& table, const FlowGroupRecord& group) {
  return std::ranges::subrange(table.entries.lower_bound(group.first),
                               table.entries.upper_bound(group.last));
}

Checked<> change_flow_entry(Firmware& firmware, u32 level, FlowEntry& entry, ConstBytes in) {
  constexpr u32 kTargets = hw::kModifyFlowAction | hw::kModifyFlowDestinations;
  const u32 changes = hw::SetFteIn::ModifyEnableMask::get(in);
  TRY(only_bits("modify_enable_mask", changes, kTargets | hw::kModifyFlowTag));
  if ((changes & kTargets) != 0) entry.targets = TRY(decode_targets(firmware, level, in));
  if ((changes & hw::kModifyFlowTag) != 0)
    entry.tag = FlowContext::FlowTag::get(hw::SetFteIn::FlowContext::of(in));
  return {};
}

Refused no_flow_entry(u32 index) {
  return refuse(hw::Status::kBadResource, "the table has no entry at index {}", index);
}

}  // namespace

Checked<> Firmware::create_flow_table(Exchange command) {
  using Caps = hw::FlowTablePropLayout;
  const ConstBytes context = hw::CreateFlowTableIn::FlowTableContext::of(command.in);
  TRY(check_table_type(command.in));
  TRY(must_be_zero("reformat_en", FlowTableContext::ReformatEn::get(context)));
  TRY(must_be_zero("decap_en", FlowTableContext::DecapEn::get(context)));
  FlowTableRecord record;
  record.level = FlowTableContext::Level::get(context);
  record.log_size = FlowTableContext::LogSize::get(context);
  TRY(at_most("level", record.level, table_cap<Caps::MaxFtLevel>(*this)));
  TRY(at_most("log_size", record.log_size, table_cap<Caps::LogMaxFtSize>(*this)));
  const std::optional<u32> miss = TRY(decode_miss(*this, record.level, context));
  const u32 count = 1U << table_cap<Caps::LogMaxFtNum>(*this);
  const u32 table = TRY(objects.flow_tables.add_numbered(1, 1 + count, std::move(record)));
  nic().steering.tables[table].miss = miss;
  return command.made(table);
}

Checked<> Firmware::modify_flow_table(Exchange command) {
  using In = hw::ModifyFlowTableIn;
  const u32 level = TRY(named_table(*this, command.in))->level;
  TRY(must_be("modify_field_select", In::ModifyFieldSelect::get(command.in), 1));
  steering_table(*this, command.in).miss =
      TRY(decode_miss(*this, level, In::FlowTableContext::of(command.in)));
  return {};
}

// Linux destroys its last table while that is the root.
Checked<> Firmware::destroy_flow_table(Exchange command) {
  const u32 table = TableId::get(command.in);
  Steering& steering = nic().steering;
  if (TRY(named_table(*this, command.in))->groups.size() != 0)
    return refuse(hw::Status::kBadResourceState, "flow table {:#x} still has groups", table);
  if (steering.leads_to({FlowDestination::kTable, table}))
    return refuse(hw::Status::kBadResourceState, "another table leads to flow table {:#x}", table);
  TRY(objects.flow_tables.remove_numbered(table));
  steering.tables.erase(table);
  if (steering.root == table) steering.root.reset();
  return {};
}

// An op_mod of 1 leaves the function with no root.
Checked<> Firmware::set_flow_table_root(Exchange command) {
  using In = hw::SetFlowTableRootIn;
  TRY(check_table_type(command.in));
  TRY(at_most("op_mod", In::OpMod::get(command.in), 1));
  TRY(must_be_zero("underlay_qpn", In::UnderlayQpn::get(command.in)));
  std::optional<u32> root;
  if (In::OpMod::get(command.in) == 0) {
    TRY(named_table(*this, command.in));
    root = TableId::get(command.in);
  }
  nic().steering.root = root;
  return {};
}

Checked<> Firmware::create_flow_group(Exchange command) {
  using In = hw::CreateFlowGroupIn;
  FlowTableRecord& table = *TRY(named_table(*this, command.in));
  FlowGroupRecord group;
  group.first = In::StartFlowIndex::get(command.in);
  group.last = In::EndFlowIndex::get(command.in);
  TRY(in_range("end_flow_index", group.last, group.first, (1U << table.log_size) - 1));
  for (const auto& [number, other] : table.groups) {
    if (group.first <= other.last && other.first <= group.last) {
      return refuse(hw::Status::kBadParameter, "flow group {:#x} has the indices {} to {}", number,
                    other.first, other.last);
    }
  }
  const u32 criteria = In::MatchCriteriaEnable::get(command.in);
  TRY(only_bits("match_criteria_enable", criteria, hw::kMatchOuterHeaders));
  const auto mask = headers_within(In::MatchCriteria::of(command.in),
                                   criteria != 0 ? matchable_headers() : FlowHeaders{});
  if (!mask) {
    return refuse(hw::Status::kBadParameter,
                  "the mask has a field that the card cannot match, or that is not enabled");
  }
  group.mask = *mask;
  return command.made(TRY(table.groups.add_numbered(1, 1 + (1U << table.log_size), group)));
}

Checked<> Firmware::destroy_flow_group(Exchange command) {
  FlowTableRecord& table = *TRY(named_table(*this, command.in));
  const u32 group = hw::DestroyFlowGroupIn::GroupId::get(command.in);
  if (!entries_of(steering_table(*this, command.in), *TRY(table.groups.find(group))).empty())
    return refuse(hw::Status::kBadResourceState, "flow group {:#x} still has entries", group);
  return table.groups.remove_numbered(group);
}

Checked<> Firmware::set_flow_table_entry(Exchange command) {
  using In = hw::SetFteIn;
  const ConstBytes context = In::FlowContext::of(command.in);
  FlowTableRecord& record = *TRY(named_table(*this, command.in));
  const FlowGroupRecord& group = *TRY(record.groups.find(FlowContext::GroupId::get(context)));
  const u32 index = In::FlowIndex::get(command.in);
  TRY(in_range("flow_index", index, group.first, group.last));
  TRY(at_most("op_mod", In::OpMod::get(command.in), 1));
  FlowTable& table = steering_table(*this, command.in);
  const auto present = table.entries.find(index);
  if (In::OpMod::get(command.in) == 1) {
    if (present == table.entries.end()) return no_flow_entry(index);
    return change_flow_entry(*this, record.level, present->second, command.in);
  }
  if (present != table.entries.end())
    return refuse(hw::Status::kBadResourceState, "the table has an entry at index {}", index);

  const auto value = headers_within(FlowContext::MatchValue::of(context), group.mask);
  if (!value)
    return refuse(hw::Status::kBadParameter, "the value has bits outside its group's mask");
  for (const auto& [other_index, other] : entries_of(table, group)) {
    if (other.value == *value)
      return refuse(hw::Status::kBadParameter, "entry {} of the group has that value", other_index);
  }
  FlowEntry entry{group.mask, *value, FlowContext::FlowTag::get(context),
                  TRY(decode_targets(*this, record.level, command.in))};
  table.entries.emplace(index, std::move(entry));
  return {};
}

Checked<> Firmware::delete_flow_table_entry(Exchange command) {
  TRY(named_table(*this, command.in));
  const u32 index = hw::DeleteFteIn::FlowIndex::get(command.in);
  if (steering_table(*this, command.in).entries.erase(index) == 0) return no_flow_entry(index);
  return {};
}

}  // namespace uhca::model
