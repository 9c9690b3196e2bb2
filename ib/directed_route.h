// The rules by which a directed-route SMP moves, for adapters and switches alike.
#pragma once

#include "ib/mad.h"

namespace uhca::ib {

struct Hop {
  enum Action : u8 {
    kDiscard,
    kLocal,   // it has arrived: hand it to the agent or the subnet manager
    kByPort,  // it leaves by `port`, with permissive LIDs
    kByLid,   // the directed part is over, and it goes on to `lid`
  };

  Action action = kDiscard;
  u8 port = 0;
  Lid lid{};
};

// Whether the sender leaves an SMP as it is, because its route starts with a LID-routed part.
constexpr bool starts_by_lid(ConstBytes smp) {
  return (Smp::Returning::get(smp) != 0 ? Smp::DrDlid::get(smp) : Smp::DrSlid::get(smp)) != 0xffff;
}

// Moves the hop pointer of a whole SMP that a node sends, or has received by `arrival_port`.
constexpr Hop advance(Bytes smp, u8 arrival_port) {
  const u32 count = Smp::HopCount::get(smp);
  const u32 pointer = Smp::HopPointer::get(smp);
  if (smp.size() < kMadBytes || count >= UMAD_SMP_MAX_HOPS || pointer > count + 1) return {};

  const auto last_part = [](u32 lid) {
    return lid == 0xffff ? Hop{Hop::kLocal} : Hop{Hop::kByLid, 0, static_cast<Lid>(lid)};
  };
  if (Smp::Returning::get(smp) != 0) {
    if (pointer == 0) return {Hop::kLocal};
    Smp::HopPointer::set(smp, pointer - 1);
    if (pointer == 1) return last_part(Smp::DrSlid::get(smp));
    return {Hop::kByPort, Smp::ReturnPath::of(smp)[pointer - 1]};
  }
  if (pointer > count) return {Hop::kLocal};
  if (pointer > 0) Smp::ReturnPath::of(smp)[pointer] = arrival_port;
  Smp::HopPointer::set(smp, pointer + 1);
  if (pointer == count) return last_part(Smp::DrDlid::get(smp));
  return {Hop::kByPort, Smp::InitialPath::of(smp)[pointer + 1]};
}

}  // namespace uhca::ib
