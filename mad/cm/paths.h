// Paths in the CM's messages. `Fields` is a layout of messages.h that has a path's fields.
#pragma once

#include "ib/field_copy.h"
#include "mad/cm/messenger.h"

namespace uhca::mad::cm {

// Two packet lifetimes and the responder's delay, to the nearest power of two.
inline u8 round_trip(u8 packet_life, u8 ack_delay) {
  const int both_ways = packet_life + 1;
  const int longer = std::max<int>(both_ways, ack_delay);
  return std::min(longer + (std::abs(both_ways - ack_delay) <= 1 ? 1 : 0), 31);
}

// Pairs the fields with the path as the message's sender sees it.
template <class Fields>
void copy_path(auto& path, auto copy) {
  copy(typename Fields::LocalLid{}, path.slid);
  copy(typename Fields::RemoteLid{}, path.dlid);
  copy(typename Fields::LocalGid{}, path.sgid);
  copy(typename Fields::RemoteGid{}, path.dgid);
  copy(typename Fields::FlowLabel{}, path.flow_label);
  copy(typename Fields::Rate{}, path.rate);
  copy(typename Fields::TrafficClass{}, path.traffic_class);
  copy(typename Fields::HopLimit{}, path.hop_limit);
  copy(typename Fields::Sl{}, path.sl);
}

template <class Fields>
void put_path(Bytes message, sa::Path path, u8 ack_timeout) {
  // Beyond a router, our LIDs mean nothing.
  if (path.leaves_subnet()) path.slid = path.dlid = ib::kPermissiveLid;
  copy_path<Fields>(path, ib::ToFields{message});
  Fields::SubnetLocal::set(message, !path.leaves_subnet());
  Fields::AckTimeout::set(message, ack_timeout);
}

// Gives the path as the message's receiver sees it. What the fields lack is taken from `path`.
template <class Fields>
sa::Path path_back(const Message& message, const PortView& view, sa::Path path) {
  copy_path<Fields>(path, ib::FromFields{message.bytes});
  std::swap(path.slid, path.dlid);
  std::swap(path.sgid, path.dgid);
  path.packet_life = std::max(Fields::AckTimeout::get(message.bytes), 1U) - 1;
  // A sender beyond a router may leave the LIDs to us, and the message's packet has them.
  if (path.dlid == ib::kPermissiveLid) {
    path.dlid = message.address.lid;
    path.sl = message.address.sl;
  }
  if (path.slid == ib::kPermissiveLid) {
    path.slid = static_cast<Lid>(raw(view.lid) | message.address.path_bits);
  }
  return path;
}

}  // namespace uhca::mad::cm
