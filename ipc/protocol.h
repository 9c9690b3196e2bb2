// What the daemon and its clients say to each other. Plain data only: the shim includes this.
#pragma once

#include "base/types.h"

namespace uhca::ipc {

// Raised with every change to this file, so that a client of another build is refused.
inline constexpr u32 kVersion = 13;

// The variables that place a process on a node.
inline constexpr const char* kFabricVariable = "UHCA_FABRIC";  // the runtime directory
inline constexpr const char* kNodeVariable = "UHCA_NODE";      // the node's index
inline constexpr const char* kStrictVariable = "UHCA_STRICT";  // the seed of --strict
inline constexpr const char* kRoutedVariable = "UHCA_ROUTED";  // not empty under --routed
// This one is not empty if the process is in its node's own network namespace.
inline constexpr const char* kNamespaceVariable = "UHCA_NETNS";

// In the runtime directory, node N's view of /sys and /dev lies under "nodeN/shim". Programs that
// have no shim read "nodeN/sys".
inline constexpr const char* kSocketName = "socket";
inline constexpr const char* kNodeDirectoryPrefix = "node";
inline constexpr const char* kShimDirectoryName = "shim";
inline constexpr const char* kSysLinkName = "sys";

// In a device's sysfs directory: "NODE UNIT SOCKET-PATH", for the provider.
inline constexpr const char* kEndpointFile = "uhca_endpoint";

// Each comment gives the request's body, then the reply's.
enum class Op : u16 {
  // On any connection that has no session: daemon/requests.cpp has the table.
  kPrepareNode = 1,    // name, or nothing for the first node -> PreparedNode
  kAwaitActive,        // -> Progress; the first starts OpenSM
  kShutdown,           // the connection closes when the daemon has gone
  kWatchExplanations,  // each one then arrives as a kExplain message
  kCapture,            // u8, whether it outlasts the connection; the file
  kRefreshFile,        // DeviceAddress (its unit unused), path below /sys/class/infiniband
  kOpenEventChannel,   // u64 inode of the client's end; bare event records follow
  kOpenVerbs,          // DeviceAddress; the async channel, /proc/self/mem
  // -> VerbsGrant, the bus's parameters; the bus's descriptors, the failure page
  kLendCard,      // a host's name, or nothing; QEMU's proxy and qtest sockets, a trace file if any
  kOpenRdmaCm,    // DeviceAddress
  kOpenUmad,      // DeviceAddress
  kOpenIssm,      // IssmRequest; the reply comes once the file is this client's
  kChangeLinks,   // LinkRequest, the ports' names
  kStatus,        // -> a page of the packed report; ask again until one is empty
  kExplainFor,    // DeviceAddress, text; from a client that has lost its session
  kWatchMisuses,  // u64, the run's id; kMisuse messages follow. Asked again -> MisuseCount[]
  kOpenNamespaces,    // u32, a node -> its user, network and UTS namespaces; nothing -> nothing
  kOpenNetlink,       // DeviceAddress (its unit unused); bare netlink messages follow
  kChangeNodes,       // NodeRequest, the names
  kFindParts,         // names, each ended by a zero byte -> Part[]
  kReadTables,        // u32, a node -> a page of forwarding tables, from that node on
  kKeepFilesCurrent,  // DeviceAddress (its unit unused); for readers of nodeN/sys
  kLendPort,  // a host's name, or nothing; a socket for frames -> the port's settings, as text

  // On a verbs session.
  kExecute = 0x100,  // u32 output size, command -> output
  kQueryPort,        // u8 -> ibv_port_attr
  kQueryGids,        // u8 -> ibv_gid[]
  kQueryPkeys,       // u8 -> u16[]
  kSubscribe,        // Subscription; the channel, if any
  kUnsubscribe,      // verbs::ObjectId -> verbs::EventCounts
  kOpenXrcd,         // int flags; the file, if any -> u32
  kOpenXrcTarget,    // XrcTarget
  kAnnotate,         // verbs::ObjectId, text
  kExplain,          // text
  kMisuse,           // MisuseReport; no reply
  kRouteAddress,     // ibv_ah_attr -> the same, by way of a router if its GID needs one
  kAddFlowRule,      // verbs::FlowRule -> u32, its number
  kRemoveFlowRule,   // u32
  kFindPeer,         // ibv_ah_attr -> verbs::RocePeer; EINPROGRESS means to ask again
  kExecuteAsIs,      // As kExecute, but a refusal by firmware is in the output, and is no error.

  // On a umad session.
  kUmadControl = 0x200,  // u32 ioctl, its argument -> u32, a new agent's id
  kUmadWrite,            // what the program wrote; no reply
  kUmadRecord,           // from the daemon: what the program is to read
  kUmadLongRecordNext,   // from the daemon: the next record has more than one MAD's bytes

  // On an rdma_cm session.
  kRdmaCmCommand = 0x300,  // what the program wrote, an option's value; this channel, the old one

  // On a netlink session.
  kNetlinkSend = 0x400,  // u32, the socket's port ID; what the program sent
};

inline constexpr u32 kMaxNetlinkBytes = 32 << 10;  // A program may send so many at once.

// Which of a node's devices or device files: the 0 of uverbs0 or umad0.
struct DeviceAddress {
  u32 node = 0;
  u32 unit = 0;
};

// A node, or one of its ports.
struct Part {
  u32 node = 0;
  u32 port = 0;  // It is 0 for the whole node.
};

struct Progress {
  u32 active_ports = 0;
  u32 expected_ports = 0;
  u32 nodes_found = 0;
};

}  // namespace uhca::ipc
