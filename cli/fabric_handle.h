// The command line's hold on a running daemon.
#pragma once

#include "base/event_loop.h"
#include "cli/fabric_options.h"
#include "daemon/server/environment.h"
#include "daemon/server/runtime_directory.h"
#include "ipc/client/channel.h"

namespace uhca::cli {

class FabricHandle {
 public:
  enum class Lifetime : u8 {
    kPrivate,   // until the handle is destroyed or this process dies
    kStanding,  // after keep(), until `uhca down`
  };

  // The fabric of the enclosing `uhca run`, or of `uhca up`. ENOENT if there is none.
  static Result<std::unique_ptr<FabricHandle>> join();
  static Result<std::unique_ptr<FabricHandle>> start(const FabricOptions& options,
                                                     Lifetime lifetime);
  // Gives null if there is no fabric to join, or if the options describe a new one.
  static Result<std::unique_ptr<FabricHandle>> join_if_suitable(const FabricOptions& options);
  // Starts a private fabric if there is no suitable one.
  static Result<std::unique_ptr<FabricHandle>> join_or_start(const FabricOptions& options);

  FabricHandle(const FabricHandle&) = delete;
  ~FabricHandle();

  const std::string& directory() const { return path_; }
  bool started_here() const { return owned_.has_value(); }
  Clock::time_point start_time() const { return started_; }
  void keep() { owned_.reset(); }

  Result<ipc::Channel> connect() const;

  // What a node's programs get.
  struct Placement {
    std::vector<daemon::Variable> environment;
    std::optional<ipc::StrictSettings> strict;  // These are the settings of `uhca up`.
    u32 node = 0;
    bool has_namespaces = false;
    bool is_ethernet = false;
  };
  // Brings a node up. An empty name means the first.
  Result<Placement> place(const std::string& node) const;
  // Moves this process into the node's namespaces if it has any, and tells the program so. Its ib0
  // has no carrier at first unless the ports are active by then.
  Result<> enter(Placement& placement) const;

  // Returns the path of the node's /sys, in which every file is current when it is opened.
  Result<std::string> live_sys_path(u32 node) const;

  // Unless it is `lasting`, the capture ends with the channel, or with a second kCapture on it.
  Result<ipc::Channel> capture(const std::string& file, bool lasting) const;

  // Of a fabric started here: lets its subnet manager begin, and waits until the ports are active.
  Result<> await_active() const;

 private:
  explicit FabricHandle(std::string path) : path_(std::move(path)) {}
  Result<bool> has_namespaces() const;
  Result<> await_ports() const;
  std::vector<std::string> configured_opensm_logs() const;  // There are none without --sm-config.

  std::string path_;
  std::optional<daemon::RuntimeDirectory> owned_;
  pid_t daemon_ = 0;
  Fd lifeline_;
  std::string opensm_settings_;
  Clock::time_point started_ = Clock::now();
};

}  // namespace uhca::cli
