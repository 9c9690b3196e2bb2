#include "device/steering.h"

#include "hw/command.h"
#include "hw/layout/nic_vport.h"

namespace uhca::device {
namespace {

using verbs::FlowHeaders;
using verbs::FlowRule;

// Every host has the two tables that follow the programs' own, and each holds two entries.
constexpr u32 kLogSmallTable = 1;
constexpr u32 kLogLargeTable = 16;
constexpr u32 kGroupsInLargeTable = 256;

template <class In>
hw::Command<In> about_table(u32 id, size_t tail_bytes = 0) {
  hw::Command<In> command(tail_bytes);
  command.template set<typename In::TableType>(hw::kNicReceiveTable);
  command.template set<typename In::TableId>(id);
  return command;
}

void write_miss(Bytes context, std::optional<u32> next) {
  hw::FlowTableContext::TableMissAction::set(context, next.has_value());
  hw::FlowTableContext::TableMissId::set(context, next.value_or(0));
}

}  // namespace

Result<u32> Steering::add(const FlowRule& rule) {
  if (!device_.info().is_ethernet()) return fail(EOPNOTSUPP, "only Ethernet has flow tables");
  if (rule.rank > verbs::kDefaultRank) return fail(EINVAL, "no rule has rank {}", rule.rank);
  if (const Result<> inserted = insert(rule); !inserted) {
    prune(rule.rank);
    return Failure(inserted.error());
  }
  while (!rules_.try_emplace(++last_number_, rule).second) {
  }
  promiscuous_rules_ += needs_promiscuity(rule) ? 1 : 0;
  if (const Result<> updated = update_vport(); !updated) {
    remove(last_number_);
    return Failure(updated.error());
  }
  return last_number_;
}

// Only a failed device refuses the commands that undo a rule, and that one steers nothing.
void Steering::remove(u32 number) {
  const FlowRule rule = rules_.extract(number).mapped();
  erase(rule);
  prune(rule.rank);
  promiscuous_rules_ -= needs_promiscuity(rule) ? 1 : 0;
  (void)update_vport();
}

// If firmware refuses, the next rule tries again and reports the cause.
void Steering::count_domains(int change) {
  domains_ += change;
  (void)update_vport();
}

// An entry that only copies keeps a place for the next table.
Result<> Steering::check_room(u8 rank, const Entry& entry) const {
  const ConstBytes properties =
      hw::FlowTableNicCap::FlowTablePropertiesNicReceive::of(device_.info().flow_caps);
  const size_t most = (1U << hw::FlowTablePropLayout::LogMaxDestination::get(properties)) -
                      (verbs::only_copies(rank) ? 1 : 0);
  if (std::set(entry.tirs.begin(), entry.tirs.end()).size() <= most) return {};
  return fail(ENOSPC, "at most {} QPs can have the same match and priority", most);
}

Result<> Steering::insert(const FlowRule& rule) {
  if (!tables_.contains(rule.rank)) TRY(create_table(rule.rank));
  Group& group = *TRY(group_for(tables_.at(rule.rank), rule));
  const auto [found, is_new] = group.entries.try_emplace(rule.value, Entry{.drops = rule.drops});
  Entry& entry = found->second;
  if (entry.drops != rule.drops) {
    return fail(EEXIST, "a rule with the same match and priority {} its frames",
                entry.drops ? "drops" : "delivers");
  }
  if (is_new) entry.index = group.free.back();
  const auto added = entry.tirs.insert(rule.tir);
  if (entry.tirs.count(rule.tir) > 1) return {};
  Result<> written = check_room(rule.rank, entry);
  if (written) written = write_entry(rule.rank, group, rule.value, table_after(rule.rank), is_new);
  if (written && is_new) group.free.pop_back();
  if (!written) entry.tirs.erase(added);
  if (entry.tirs.empty()) group.entries.erase(found);
  return written;
}

void Steering::erase(const FlowRule& rule) {
  Table& table = tables_.at(rule.rank);
  for (auto& [start, group] : table.groups) {
    if (group.mask != rule.mask || !group.entries.contains(rule.value)) continue;
    Entry& entry = group.entries.at(rule.value);
    entry.tirs.erase(entry.tirs.find(rule.tir));
    if (entry.tirs.empty()) {
      (void)about_table<hw::DeleteFteIn>(table.id)
          .set<hw::DeleteFteIn::FlowIndex>(entry.index)
          .perform(device_);
      group.free.push_back(entry.index);
      group.entries.erase(rule.value);
    } else if (!entry.tirs.contains(rule.tir)) {
      (void)write_entry(rule.rank, group, rule.value, table_after(rule.rank), false);
    }
  }
}

std::optional<u32> Steering::table_after(u8 rank) const {
  const auto next = tables_.upper_bound(rank);
  return next != tables_.end() ? std::optional(next->second.id) : std::nullopt;
}

// A table leads on before anything leads to it, so that no frame is lost meanwhile.
Result<> Steering::create_table(u8 rank) {
  using In = hw::CreateFlowTableIn;
  // The copy of the capabilities ends with these properties.
  const ConstBytes properties =
      hw::FlowTableNicCap::FlowTablePropertiesNicReceive::of(device_.info().flow_caps);
  const u32 log_size = std::min(rank < verbs::kInterfaceRank ? kLogLargeTable : kLogSmallTable,
                                hw::FlowTablePropLayout::LogMaxFtSize::get(properties));
  hw::Command<In> command;
  const Bytes context =
      command.set<In::TableType>(hw::kNicReceiveTable).section<In::FlowTableContext>();
  hw::FlowTableContext::Level::set(context, rank);
  hw::FlowTableContext::LogSize::set(context, log_size);
  write_miss(context, table_after(rank));
  const u32 id = hw::CreateFlowTableOut::TableId::get(TRY(command.run(device_)));
  tables_[rank] = {.id = id, .size = 1U << log_size};
  return lead_to(rank, id);
}

// Sends the frames that come as far as `rank` to `table`.
Result<> Steering::lead_to(u8 rank, std::optional<u32> table) {
  const auto here = tables_.find(rank);
  if (here == tables_.begin()) {
    return table ? about_table<hw::SetFlowTableRootIn>(*table).perform(device_) : Result<>();
  }
  using In = hw::ModifyFlowTableIn;
  constexpr u32 kMissTable = 1 << 0;
  const auto& [earlier_rank, earlier] = *std::prev(here);
  auto command = about_table<In>(earlier.id);
  write_miss(command.set<In::ModifyFieldSelect>(kMissTable).section<In::FlowTableContext>(), table);
  TRY(command.perform(device_));
  if (!verbs::only_copies(earlier_rank)) return {};
  for (const auto& [start, group] : earlier.groups) {
    for (const auto& [value, entry] : group.entries) {
      if (!entry.drops) TRY(write_entry(earlier_rank, group, value, table, false));
    }
  }
  return {};
}

// Returns the group that has the rule's entry, or else one with room for it.
Result<Steering::Group*> Steering::group_for(Table& table, const FlowRule& rule) {
  Group* roomy = nullptr;
  for (auto& [start, group] : table.groups) {
    if (group.mask != rule.mask) continue;
    if (group.entries.contains(rule.value)) return &group;
    if (!group.free.empty()) roomy = &group;
  }
  if (roomy != nullptr) return roomy;

  const u32 size = std::max(table.size / kGroupsInLargeTable, 1U << kLogSmallTable);
  u32 start = 0;
  while (table.groups.contains(start)) start += size;
  if (start + size > table.size) {
    return fail(ENOSPC, "one priority holds at most {} groups of {} rules, each with one mask",
                table.size / size, size);
  }
  using In = hw::CreateFlowGroupIn;
  auto command = about_table<In>(table.id);
  command.set<In::StartFlowIndex>(start).set<In::EndFlowIndex>(start + size - 1);
  if (rule.mask != FlowHeaders{}) command.set<In::MatchCriteriaEnable>(hw::kMatchOuterHeaders);
  hw::FteMatchParam::OuterHeaders::set(command.section<In::MatchCriteria>(), rule.mask);
  const u32 id = hw::CreateFlowGroupOut::GroupId::get(TRY(command.run(device_)));
  Group& group = table.groups[start] = {.id = id, .mask = rule.mask};
  for (u32 index = start + size; index-- > start;) group.free.push_back(index);
  return &group;
}

// An entry that only copies has the next table among its destinations.
Result<> Steering::write_entry(u8 rank, const Group& group, const FlowHeaders& value,
                               std::optional<u32> next, bool is_new) {
  using In = hw::SetFteIn;
  using hw::DestFormatStruct;
  using hw::FlowContext;
  constexpr u32 kDestinationList = 1 << 2;
  const Entry& entry = group.entries.at(value);
  std::set<std::pair<hw::FlowDestination, u32>> destinations;
  if (!entry.drops) {
    for (const u32 tir : entry.tirs) destinations.emplace(hw::FlowDestination::kTir, tir);
    if (next && verbs::only_copies(rank)) destinations.emplace(hw::FlowDestination::kTable, *next);
  }
  auto command =
      about_table<In>(tables_.at(rank).id, destinations.size() * DestFormatStruct::kBytes);
  command.set<In::FlowIndex>(entry.index);
  if (!is_new) command.set<In::OpMod>(1).set<In::ModifyEnableMask>(kDestinationList);
  const Bytes context = command.section<In::FlowContext>();
  FlowContext::GroupId::set(context, group.id);
  FlowContext::Action::set(context, entry.drops ? hw::kFlowDrop : hw::kFlowForward);
  FlowContext::DestinationListSize::set(context, destinations.size());
  hw::FteMatchParam::OuterHeaders::set(FlowContext::MatchValue::of(context), value);
  // As Linux does, this names a table last.
  Bytes place = command.tail();
  for (auto each = destinations.rbegin(); each != destinations.rend(); ++each) {
    DestFormatStruct::DestinationType::set(place, each->first);
    DestFormatStruct::DestinationId::set(place, each->second);
    place = place.subspan(DestFormatStruct::kBytes);
  }
  return command.perform(device_);
}

// Destroys a rank's empty groups, and its table if none is left.
void Steering::prune(u8 rank) {
  const auto found = tables_.find(rank);
  if (found == tables_.end()) return;
  Table& table = found->second;
  std::erase_if(table.groups, [&](const auto& each) {
    if (!each.second.entries.empty()) return false;
    hw::Command<hw::DestroyFlowGroupIn> command = about_table<hw::DestroyFlowGroupIn>(table.id);
    (void)command.set<hw::DestroyFlowGroupIn::GroupId>(each.second.id).perform(device_);
    return true;
  });
  if (!table.groups.empty()) return;
  (void)lead_to(rank, table_after(rank));
  (void)about_table<hw::DestroyFlowTableIn>(table.id).perform(device_);
  tables_.erase(found);
}

// The vport admits all multicast, but of unicast only the frames for the function's own MAC.
bool Steering::needs_promiscuity(const FlowRule& rule) const {
  using verbs::DestinationMac;
  const u64 destination = DestinationMac::get(rule.value);
  const bool own = DestinationMac::get(rule.mask) == DestinationMac::kMax &&
                   destination == ib::number_of(device_.info().mac);
  return !rule.drops && !own && (destination & verbs::kGroupBit) == 0;
}

// Looping frames back slows a card down. So, as under Linux, it does so only while two programs
// have transport domains. The IP interface's does not count.
Result<> Steering::update_vport() {
  using In = hw::ModifyNicVportContextIn;
  using Select = hw::ModifyNicVportFieldSelect;
  using Vport = hw::NicVportContext;
  if (const bool wanted = promiscuous_rules_ > 0; wanted != is_promiscuous_) {
    hw::Command<In> command;
    Select::Promisc::set(command.section<In::FieldSelect>(), true);
    Vport::PromiscMc::set(command.section<In::NicVportContext>(), true);
    Vport::PromiscAll::set(command.section<In::NicVportContext>(), wanted);
    TRY(command.perform(device_));
    is_promiscuous_ = wanted;
  }
  const bool unicast = hw::CmdHcaCap::DisableLocalLbUc::get(device_.info().general_caps) != 0;
  const bool multicast = hw::CmdHcaCap::DisableLocalLbMc::get(device_.info().general_caps) != 0;
  const bool wanted = domains_ >= (tables_.contains(verbs::kInterfaceRank) ? 3 : 2);
  if ((unicast || multicast) && wanted != loops_back_) {
    hw::Command<In> command;
    Select::DisableUcLocalLb::set(command.section<In::FieldSelect>(), unicast);
    Select::DisableMcLocalLb::set(command.section<In::FieldSelect>(), multicast);
    Vport::DisableUcLocalLb::set(command.section<In::NicVportContext>(), !wanted);
    Vport::DisableMcLocalLb::set(command.section<In::NicVportContext>(), !wanted);
    TRY(command.perform(device_));
    loops_back_ = wanted;
  }
  return {};
}

}  // namespace uhca::device
