// The Ethernet frames of cables between machines.
#pragma once

#include "base/field.h"

namespace uhca::model {

struct TunnelFrame {
  static constexpr size_t kEthernetHeaderBytes = 14;
  static constexpr size_t kHeaderBytes = 40;
  static constexpr u16 kEtherType = 0x88b5;  // for local experiments
  static constexpr u8 kVersion = 1;

  using Destination = Section<0, 48>;
  using Source = Section<48, 48>;
  using EtherType = Field<96, 16>;
  using Version = Field<112, 4>;
  using IsHello = Field<116, 1>;
  using Port = Field<120, 8>;  // with the node, the end of the cable that the frame is for
  using Node = Field<128, 32>;
  using Topology = Field<160, 32>;  // a digest, so that machines with different files stay apart
  using Sequence = Field<192, 32>;  // counts the pieces that were sent on this cable before

  // A piece of a packet, which follows the header.
  using Offset = Field<224, 16>;
  using Length = Field<240, 16>;  // Ethernet pads short frames
  using IsLast = Field<256, 1>;

  // A hello, which trains the link, keeps it alive and returns credits.
  using Received = Field<224, 32>;  // the sequence number that the sender expects next
  using Trainings = Field<256, 32>;
  using Widths = Field<288, 8>;
  using Speeds = Field<296, 4>;
  using ExtendedSpeeds = Field<300, 4>;
  using Fdr10 = Field<304, 1>;
  using Willing = Field<305, 1>;
  using Hears = Field<306, 1>;  // the sender has heard the receiver lately
};

}  // namespace uhca::model
