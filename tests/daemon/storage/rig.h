// An SRP channel with no fabric and no file. Its steps wait until they are carried out by hand, on
// an initiator's memory and a disk that are both vectors.
#pragma once

#include <deque>
#include <map>

#include "daemon/srp/target.h"

namespace uhca::daemon::srp {

class ChannelRig final : public Carrier {
 public:
  ChannelRig(Target& target, const Login& login, Bytes disk, Bytes workspaces, Bytes memory)
      : channel(target, login, *this, workspaces),
        acceptance(channel.open()),
        disk_(disk),
        memory_(memory) {}

  // Carries out one workspace's step. An access to the file fails with `error`, unless it is zero.
  void step(u32 workspace, int error = 0) {
    const Step taken = std::move(steps.extract(workspace).mapped());
    if (const auto* transfer = std::get_if<Transfer>(&taken))
      return perform(*transfer) ? channel.resume(workspace) : channel.close();
    if (error == 0) perform(std::get<FileAccess>(taken));
    channel.resume(workspace, error);
  }

  void run() {
    while (!steps.empty()) step(steps.begin()->first);
  }

  Channel channel;
  std::vector<u8> acceptance;
  std::map<u32, Step> steps;
  std::deque<std::vector<u8>> sent;
  std::vector<FileAccess::Kind> accesses;
  bool has_hung_up = false;
  std::optional<LogoutReason> logout;

 private:
  // A channel that breaks a rule of its carrier ends the program.
  static void insist(bool holds) {
    if (!holds) std::abort();
  }

  void send(ConstBytes iu) override {
    insist(!has_hung_up && iu.size() <= kLongestResponse);
    sent.push_back(copy_of(iu));
  }
  void start(u32 workspace, const Transfer& step) override {
    insist(!step.ranges.empty() && step.ranges.size() <= kMostRangesInAStep);
    insist(workspace < kWorkspaces && steps.emplace(workspace, step).second);
  }
  void start(u32 workspace, const FileAccess& step) override {
    insist(step.offset <= disk_.size() && step.memory.size() <= disk_.size() - step.offset);
    insist(workspace < kWorkspaces && steps.emplace(workspace, step).second);
  }
  void hang_up(std::optional<LogoutReason> reason) override {
    has_hung_up = true;
    logout = reason;
  }

  // Returns false where a card would meet a remote access error.
  bool perform(const Transfer& transfer) {
    Bytes local = transfer.memory;
    for (const Descriptor& range : transfer.ranges) {
      insist(range.length <= local.size());
      if (range.address > memory_.size() || range.length > memory_.size() - range.address)
        return false;
      const Bytes remote = memory_.subspan(range.address);
      std::copy_n((transfer.to_initiator ? local : remote).begin(), range.length,
                  (transfer.to_initiator ? remote : local).begin());
      local = local.subspan(range.length);
    }
    insist(local.empty());
    return true;
  }

  void perform(const FileAccess& access) {
    accesses.push_back(access.kind);
    const Bytes range = disk_.subspan(access.offset, access.memory.size());
    if (access.kind == FileAccess::Kind::kRead) std::ranges::copy(range, access.memory.begin());
    if (access.kind == FileAccess::Kind::kWrite) std::ranges::copy(access.memory, range.begin());
  }

  Bytes disk_;
  Bytes memory_;
};

}  // namespace uhca::daemon::srp
