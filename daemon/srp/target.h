// The SRP target port of one disk, and its channels: logins, credits, the order of commands, and
// task management. Neither does any I/O, which each channel asks of its Carrier.
#pragma once

#include <list>

#include "daemon/srp/task.h"

namespace uhca::daemon::srp {

// A channel works on this many commands at once, each in a workspace of its own.
inline constexpr u32 kWorkspaces = 4;
inline constexpr u32 kMostChannels = 1024;
inline constexpr u32 kMostChannelsOfAnInitiator = 64;

// None of these calls back into a channel before it returns.
class Carrier {
 public:
  virtual void send(ConstBytes iu) = 0;
  // The carrier calls Channel::resume() with the workspace once the step has ended.
  virtual void start(u32 workspace, const Transfer& step) = 0;
  virtual void start(u32 workspace, const FileAccess& step) = 0;
  // The channel has closed. The carrier sends the logout, if there is one, and disconnects.
  virtual void hang_up(std::optional<LogoutReason> logout) = 0;

 protected:
  ~Carrier() = default;
};

class Channel;

// It outlives its channels.
class Target {
 public:
  Target(const PortId& id, const scsi::Disk& disk) : id_(id), disk_(disk) {}
  Target(const Target&) = delete;

  std::expected<Login, Rejection> consider(ConstBytes login_request) const;
  size_t logins() const;

 private:
  friend class Channel;

  std::vector<Channel*> open_channels_of(const PortId& initiator) const;

  PortId id_;
  scsi::Disk disk_;
  std::vector<Channel*> channels_;  // Closed ones count too, since they still hold their memory.
};

class Channel {
 public:
  // `memory` has room for all the workspaces.
  Channel(Target& target, const Login& login, Carrier& carrier, Bytes memory);
  Channel(const Channel&) = delete;
  ~Channel() { std::erase(target_.channels_, this); }

  // Ends the initiator's other channels unless its login keeps them, and returns the acceptance.
  std::vector<u8> open();
  void receive(ConstBytes iu);
  // `error` is the errno of a FileAccess that has failed. A Transfer that fails closes the channel.
  void resume(u32 workspace, int error = 0);
  // Forgets every command. It does nothing to a channel that is closed already.
  void close(std::optional<LogoutReason> logout = {});

 private:
  friend class Target;

  // The initiator knows of the commands that it has aborted, and must be told of others' doing.
  enum class Abort : u8 { kNo, kSilently, kWithStatus };

  struct Queued {
    Task task;
    std::optional<u32> workspace;  // A command has one from its start, and a step under way in it.
    Abort abort = Abort::kNo;
  };
  using Queue = std::list<Queued>;

  void enqueue(Command command);
  void start_waiting();
  void take_step(Queue::iterator queued, const Step& step);
  void respond(const Response& response);

  void manage(const TaskManagement& request);
  void abort_commands(Abort how, std::optional<u64> tag = {});
  void drop_aborted(Queue::iterator queued);
  void answer_management();

  Target& target_;
  Login login_;
  Carrier& carrier_;
  Bytes memory_;
  bool is_open_ = false;
  Queue queue_;
  std::vector<u64> managing_;  // The requests with these tags wait for aborted commands to stop.
  u32 credits_ = kCredits;     // The initiator may send this many more requests.
  u32 credits_owed_ = 0;       // The next response gives these back.
  std::optional<scsi::Sense> attention_;
};

}  // namespace uhca::daemon::srp
