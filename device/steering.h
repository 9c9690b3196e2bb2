// An Ethernet function's receive flow tables, which all of its clients share.
//
// Each rank of rules that is in use has a table. A frame starts in the table of the lowest rank,
// and goes on to the next if it matches nothing there. Rules with the same match share an entry.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "hw/control/device.h"
#include "verbs/flow_rule.h"

namespace uhca::device {

class Steering {
 public:
  explicit Steering(hw::Device& device) : device_(device) {}
  Steering(const Steering&) = delete;

  // Returns the rule's number.
  Result<u32> add(const verbs::FlowRule& rule);
  void remove(u32 number);

  // Follows the number of transport domains, between which frames may have to loop back.
  void count_domains(int change);

 private:
  struct Entry {
    u32 index = 0;
    bool drops = false;
    std::multiset<u32> tirs;  // Each rule adds one, which is 0 if the rule drops.
  };
  // A group has a run of the table's indices, for entries of one mask.
  struct Group {
    u32 id = 0;
    verbs::FlowHeaders mask{};
    std::map<verbs::FlowHeaders, Entry> entries;
    std::vector<u32> free;
  };
  struct Table {
    u32 id = 0;
    u32 size = 0;
    std::map<u32, Group> groups;  // by first index
  };
  using Tables = std::map<u8, Table>;  // by rank

  Result<> check_room(u8 rank, const Entry& entry) const;
  Result<> insert(const verbs::FlowRule& rule);
  void erase(const verbs::FlowRule& rule);
  Result<> create_table(u8 rank);
  Result<> lead_to(u8 rank, std::optional<u32> table);
  Result<Group*> group_for(Table& table, const verbs::FlowRule& rule);
  Result<> write_entry(u8 rank, const Group& group, const verbs::FlowHeaders& value,
                       std::optional<u32> next, bool is_new);
  void prune(u8 rank);
  std::optional<u32> table_after(u8 rank) const;
  bool needs_promiscuity(const verbs::FlowRule& rule) const;
  Result<> update_vport();

  hw::Device& device_;
  Tables tables_;
  std::map<u32, verbs::FlowRule> rules_;
  u32 last_number_ = 0;
  int domains_ = 0;
  int promiscuous_rules_ = 0;
  bool is_promiscuous_ = false;
  std::optional<bool> loops_back_;  // Firmware's first setting is not known.
};

}  // namespace uhca::device
