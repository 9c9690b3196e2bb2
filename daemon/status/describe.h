// These describe nodes (nodes.cpp), and a client's objects as firmware reports them (objects.cpp).
#pragma once

#include "daemon/fabric/fabric.h"
#include "daemon/uverbs/verbs_session.h"

namespace uhca::status {

Node describe_node(daemon::Fabric& fabric, u32 index);
std::vector<SubnetManager> find_subnet_managers(daemon::Fabric& fabric);

// Leaves the lists of objects empty, for describe_object() to fill.
Client describe_client(const daemon::VerbsSession& session);

// A key without a note is a memory window.
inline bool is_region(const device::Object& key) { return !key.note.empty(); }

// A raw packet QP goes by its SQ, or by its RQ if it has no SQ.
inline constexpr const char* kRawPacketType = "RAW";
inline bool is_raw_packet_qp(device::ObjectKey key, const device::Object& object) {
  return key.type == device::ObjectType::kSq ||
         (key.type == device::ObjectType::kRq && !object.other_half);
}

// Adds the object to its list in `client`, if its kind has one.
Result<> describe_object(device::Registry& registry, device::ObjectKey key, Client& client);

}  // namespace uhca::status
