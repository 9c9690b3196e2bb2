// The Ethernet frames of cables between machines.
#pragma once

#include "base/field.h"

namespace uhca::model {

struct TunnelFrame {
  static constexpr size_t kEthernetHeaderBytes = 14;
  static constexpr size_t kHeaderBytes = 40;
  static constexpr u16 kEtherType = 0x88b5;  // IEEE keeps this one for local experiments.
  static constexpr u8 kVersion = 1;

  using Destination = Section<0, 48>;
  using Source = Section<48, 48>;
  using EtherType = Field<96, 16>;
  using Version = Field<112, 4>;
  using IsHello = Field<116, 1>;
  using Port = Field<120, 8>;  // With Node, it names the end of the cable that the frame is for.
  using Node = Field<128, 32>;
  using Topology = Field<160, 32>;  // This digest keeps machines with other files apart.
  using Sequence = Field<192, 32>;  // It counts the pieces sent on this cable before.

  // These fields describe a piece of a packet, which follows the header.
  using Offset = Field<224, 16>;
  using Length = Field<240, 16>;  // The frame's own length may include Ethernet's padding.
  using IsLast = Field<256, 1>;

  // These fields make a hello, which trains the link, keeps it alive and returns credits.
  using Received = Field<224, 32>;  // The sender expects this sequence number next.
  using Trainings = Field<256, 32>;
  using Widths = Field<288, 8>;
  using Speeds = Field<296, 4>;
  using ExtendedSpeeds = Field<300, 4>;
  using Fdr10 = Field<304, 1>;
  using Willing = Field<305, 1>;
  using Hears = Field<306, 1>;  // The sender has heard the receiver lately.
  using ExtendedSpeeds2 = Field<307, 2>;
};

}  // namespace uhca::model
