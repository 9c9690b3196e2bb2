// Flow steering: the tables that decide which TIRs get a frame.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "hw/layout/flow.h"

namespace uhca::model {

// A frame's outer headers, or a mask or values for them, laid out as a flow entry has them.
using FlowHeaders = std::array<u8, hw::FteMatchSetLyr24::kBytes>;

FlowHeaders flow_headers_of(ConstBytes frame);
// Has ones in every field that flow_headers_of() fills in.
FlowHeaders matchable_headers();

struct FlowTarget {
  bool operator==(const FlowTarget&) const = default;

  hw::FlowDestination kind{};
  u32 number = 0;
};

struct FlowEntry {
  FlowHeaders mask{};
  FlowHeaders value{};
  u32 tag = 0;                      // The frame's CQE shows it. Zero keeps an earlier table's.
  std::vector<FlowTarget> targets;  // An entry with none drops the frame.
};

struct FlowTable {
  std::map<u32, FlowEntry> entries;  // Of those that match, the one with the lowest index acts.
  std::optional<u32> miss;           // A frame that matches none goes on to this table.
};

struct Steering {
  struct Delivery {
    bool operator==(const Delivery&) const = default;

    u32 tir = 0;
    u32 tag = 0;
  };

  std::vector<Delivery> steer(ConstBytes frame) const;
  bool leads_to(FlowTarget target) const;

  std::map<u32, FlowTable> tables;
  std::optional<u32> root;
};

}  // namespace uhca::model
