// Any series of device management MADs, SRP logins and requests, and ends of the target's steps.
// Each begins with a byte that says what it is and on which of two channels, and then its length.
#include "daemon/srp/device_management.h"
#include "ib/mad.h"
#include "tests/daemon/storage/rig.h"
#include "tests/fuzz/target.h"

namespace uhca::fuzz {
namespace {

using namespace daemon::srp;

enum Happening : u8 { kMad, kLogin, kRequest, kStep, kHappenings };

void answer_mad(ConstBytes bytes) {
  auto mad = from_bytes<ib::MadBuffer>(bytes);
  const u64 transaction = ib::MadHeader::TransactionId::get(mad);
  answer_device_management({.controllers = {"a", std::string(100, 'b')}}, mad);
  require(ib::is_response(mad) && ib::MadHeader::TransactionId::get(mad) == transaction,
          "each MAD has its response");
}

// The credits that a channel gives back can never be more than the requests that it has had.
void check_credits(const ChannelRig& rig, u64 requests) {
  u64 returned = 0;
  for (const auto& response : rig.sent) returned += load_be<u32>(&response[4]);
  require(returned <= requests, "credits do not grow");
}

}  // namespace

void run(ConstBytes input) {
  constexpr u64 kBlocks = 1024;
  constexpr size_t kChannelBytes = kWorkspaces * kWorkspaceBytes;
  static std::vector<u8> disk(kBlocks * daemon::scsi::kBlockBytes);
  static std::vector<u8> workspaces(2 * kChannelBytes);
  static std::vector<u8> memory(disk.size());
  // The input is the start of the initiator's memory too, so that it can hold descriptor tables.
  std::memset(disk.data(), 0, disk.size());
  std::memset(memory.data(), 0, memory.size());
  std::copy_n(input.begin(), std::min(input.size(), memory.size()), memory.begin());

  Target target({}, {.blocks = kBlocks});
  std::array<std::optional<ChannelRig>, 2> rigs;
  std::array<u64, 2> requests{};
  while (!input.empty()) {
    const u8 kind = take_byte(input);
    ConstBytes bytes = take(input, take_byte(input));
    const size_t which = kind / kHappenings % 2;
    std::optional<ChannelRig>& rig = rigs[which];
    if (kind % kHappenings == kMad) {
      answer_mad(bytes);
    } else if (kind % kHappenings == kLogin) {
      const auto login = target.consider(bytes);
      if (!login) {
        static_cast<void>(encode_rejection(bytes, login.error()));
        continue;
      }
      rig.emplace(target, *login, disk,
                  Bytes(workspaces).subspan(which * kChannelBytes, kChannelBytes), memory);
      requests[which] = 0;
    } else if (rig && kind % kHappenings == kRequest) {
      ++requests[which];
      rig->channel.receive(copy_of(bytes));
    } else if (const u32 workspace = take_byte(bytes); rig && rig->steps.contains(workspace)) {
      rig->step(workspace, take_byte(bytes));
    }
  }
  for (size_t which = 0; which < rigs.size(); ++which) {
    if (!rigs[which]) continue;
    rigs[which]->run();
    check_credits(*rigs[which], requests[which]);
  }
}

}  // namespace uhca::fuzz
