// Agents: how the subnet manager, the SA client, the CM and every tool send and receive MADs.
// All of it runs on the event loop's thread, and no callback runs from inside a call.
#pragma once

#include <array>
#include <bitset>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/event_loop.h"
#include "base/result.h"
#include "ib/mad.h"

namespace uhca::mad {

struct GlobalRoute {
  std::array<u8, 16> gid{};  // the remote port's
  u32 flow_label = 0;
  u8 gid_index = 0;
  u8 hop_limit = 0;
  u8 traffic_class = 0;
};

// The remote end. A received message's address is the one to reply to.
struct Address {
  Lid lid{};
  QpNumber qp = ib::kGsiQp;
  u32 qkey = ib::kGsiQkey;
  u8 sl = 0;
  u8 path_bits = 0;
  u16 pkey_index = 0;
  std::optional<GlobalRoute> global;
};

// One MAD of up to 256 bytes or, with RMPP's active flag, the headers once and then all the data.
struct Message {
  std::vector<u8> bytes;
  Address address;
};

enum class Rmpp : u8 {
  kNone,
  kManaged,  // the agent sends and receives whole messages
  kRaw,      // the agent sees each segment and acknowledgement
};

struct Registration {
  QpNumber qp = ib::kGsiQp;
  u8 management_class = 0;  // 0 for an agent that only makes requests
  u8 class_version = 0;
  std::bitset<128> methods;  // the unsolicited ones that it receives
  u32 oui = 0;               // for the classes from 0x30 to 0x4f
  Rmpp rmpp = Rmpp::kNone;
};

// With a timeout, the message is sent again until a response has its class and transaction id.
struct Patience {
  Duration timeout{};
  u32 retries = 0;
};

enum class SendId : u64 {};

using Receiver = std::function<void(Message)>;
// Gets the response; or an empty message if none was awaited; or ETIMEDOUT.
using Completion = std::function<void(Result<Message>)>;

// Destroying an agent cancels its sends, with no callback. A callback may destroy its own agent.
class Agent {
 public:
  virtual ~Agent() = default;

  // Responses find their agent by the high half of the transaction id, which must be this.
  virtual u32 id() const = 0;
  virtual u64 new_transaction_id() = 0;

  virtual Result<SendId> send(Message message, Patience patience = {}, Completion done = {}) = 0;
  // Both do nothing to a send that has ended. A cancelled send's completion is not called.
  virtual void cancel(SendId send) = 0;
  virtual void set_timeout(SendId send, Duration timeout) = 0;  // from now, as after a CM's MRA
};

// The management side of one adapter port. It outlives its agents.
class Port {
 public:
  virtual ~Port() = default;

  // `receiver` gets the unsolicited messages. EINVAL if another agent has one of the methods.
  virtual Result<std::unique_ptr<Agent>> register_agent(const Registration& registration,
                                                        Receiver receiver) = 0;
};

}  // namespace uhca::mad
