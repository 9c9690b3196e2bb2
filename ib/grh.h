// The global route header, which a packet carries and a datagram's receive buffer starts with.
#pragma once

#include "ib/field_copy.h"

namespace uhca::ib {

struct GrhFields {
  using Version = Field<0, 4>;
  using TrafficClass = Field<4, 8>;
  using FlowLabel = Field<12, 20>;
  using PayloadLength = Field<32, 16>;
  using NextHeader = Field<48, 8>;
  using HopLimit = Field<56, 8>;
  using Source = Section<64, 128>;
  using Destination = Section<192, 128>;
  static constexpr u32 kVersion = 6;
  static constexpr u32 kTransport = 0x1b;
};

// Copies the fields that a sender chooses, in the direction of `copy`.
void copy_grh(auto& grh, auto copy) {
  copy(GrhFields::TrafficClass{}, grh.traffic_class);
  copy(GrhFields::FlowLabel{}, grh.flow_label);
  copy(GrhFields::HopLimit{}, grh.hop_limit);
  copy(GrhFields::Source{}, grh.source);
  copy(GrhFields::Destination{}, grh.destination);
}

// Sets the other fields. `following` counts the bytes from the BTH to the ICRC.
inline void frame_grh(Bytes header, size_t following) {
  GrhFields::Version::set(header, GrhFields::kVersion);
  GrhFields::PayloadLength::set(header, following);
  GrhFields::NextHeader::set(header, GrhFields::kTransport);
}

}  // namespace uhca::ib
