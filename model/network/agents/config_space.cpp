// A chip's configuration space, as Mellanox's tools reach it by MADs. It is plain memory, but for
// the words by which they identify the chip and send it a command.
#include "base/byte_order.h"
#include "model/network/agents/attributes.h"
#include "model/network/agents/unit.h"

namespace uhca::model {
namespace {

constexpr u32 kChipIdAddress = 0xf0014;
constexpr size_t kMostConfigWords = 4096;

// A tool takes the semaphore, fills the mailbox, and sets the opcode and the busy bit in the
// control word. The chip leaves its answer in the mailbox.
constexpr u32 kMailboxAddress = 0x7f'0000;
constexpr u32 kMailboxVersion = 1U << 24;
constexpr u32 kMailboxControl = kMailboxAddress + 0x3fc;
constexpr u32 kMailboxBusy = 1;
constexpr u32 kQueryCapabilitiesOpcode = 0x8400;
constexpr u32 kAllowsAllRegisters = 1U << 29;
constexpr u32 kBadOpcodeStatus = 1U << 8;
// A tool that is killed while it holds the semaphore must not lock the others out for good.
constexpr Duration kSemaphoreLease = 2s;

// An InfiniScale III has a page with PortXmitWait for each port. They are in the order in which
// vendstat labels them, which leaves out port 20.
std::optional<u8> waiting_port_at(u32 address) {
  constexpr u32 kFirst = 0x10'113c;
  constexpr std::array<u8, 23> kPorts{4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                      16, 17, 18, 19, 21, 22, 23, 24, 1,  2,  3};
  const u32 offset = address - kFirst;
  if (offset % 0x1000 != 0 || offset / 0x1000 >= kPorts.size()) return std::nullopt;
  return kPorts[offset / 0x1000];
}

class ConfigSpace {
 public:
  explicit ConfigSpace(const AttributeRequest& request)
      : node_(request.node()), unit_(request.subnet, request.entry.node), chip_(unit_.chip()) {}

  u32 read(u32 address) const {
    if (address != chip_.semaphore) return peek(address);
    // To read the semaphore is to take it.
    Clock::time_point& until = unit_.edit().memory.semaphore_until;
    if (Clock::now() < until) return 1;
    until = Clock::now() + kSemaphoreLease;
    return 0;
  }

  // Returns the word's new value, or nothing if there is no room for it.
  std::optional<u32> write(u32 address, u32 data, u32 mask) const {
    u32 value = (peek(address) & ~mask) | (data & mask);
    if (address == chip_.semaphore) {
      if (value == 0) unit_.edit().memory.semaphore_until = {};
      return value;
    }
    if (PortCounters* counters = counters_at(address)) {
      counters->set(Counter::kXmitWait, value);
      return value;
    }
    if (address == kMailboxControl && (value & kMailboxBusy) != 0) {
      const bool known = value >> 16 == kQueryCapabilitiesOpcode;
      if (known && !store(kMailboxAddress, kAllowsAllRegisters)) return std::nullopt;
      value = (value & 0xffff'0000) | (known ? 0 : kBadOpcodeStatus);
    }
    return store(address, value) ? std::optional(peek(address)) : std::nullopt;
  }

 private:
  PortCounters* counters_at(u32 address) const {
    const auto port = chip_.device_id == kInfiniScale3 ? waiting_port_at(address) : std::nullopt;
    return port && *port <= node_.port_count() ? &node_.ports[*port].counters : nullptr;
  }

  u32 peek(u32 address) const {
    if (address == kChipIdAddress) return chip_.chip_id;
    if (address == chip_.mailbox_pointer) return kMailboxVersion | kMailboxAddress;
    if (const PortCounters* counters = counters_at(address))
      return std::min<u64>((*counters)[Counter::kXmitWait], UINT32_MAX);
    const auto& words = unit_.board().memory.config_space;
    const auto found = words.find(address);
    return found != words.end() ? found->second : 0;
  }

  bool store(u32 address, u32 value) const {
    auto& words = unit_.edit().memory.config_space;
    words.erase(address);
    if (value != 0 && words.size() >= kMostConfigWords) return false;
    if (value != 0) words.emplace(address, value);
    return true;
  }

  Node& node_;
  Unit unit_;
  Chip chip_;
};

}  // namespace

MadStatus serve_config_space(const AttributeRequest& request) {
  using Modifier = ib::ConfigSpaceModifier;
  using Record = ib::ConfigSpaceRecord;
  const be32 modifier_bytes{request.modifier};
  const ConstBytes modifier = bytes_of(modifier_bytes);
  const bool has_records = Modifier::Mode::get(modifier) == Modifier::kRecords;
  const size_t stride = has_records ? Record::kBytes : sizeof(u32);
  const size_t count = Modifier::Count::get(modifier);
  const u32 first =
      Modifier::AddressHigh::get(modifier) << 16 | Modifier::AddressLow::get(modifier);
  const auto address_of = [&](size_t i) -> u32 {
    return has_records ? Record::Address::get(request.in.subspan(i * stride)) : first + i * stride;
  };
  if (!has_records && Modifier::Mode::get(modifier) != Modifier::kConsecutiveWords)
    return MadStatus::kInvalid;
  if (count * stride > request.out.size()) return MadStatus::kInvalid;
  for (size_t i = 0; i < count; ++i) {
    if (address_of(i) % sizeof(u32) != 0) return MadStatus::kInvalid;
  }

  const ConfigSpace space(request);
  std::copy_n(request.in.begin(), count * stride, request.out.begin());
  for (size_t i = 0; i < count; ++i) {
    const Bytes item = request.out.subspan(i * stride, stride);
    u8* const data = &item[has_records ? Record::Data::kBit / 8 : 0];
    const u32 mask = has_records ? Record::Mask::get(item) : UINT32_MAX;
    const std::optional<u32> value = request.set
                                         ? space.write(address_of(i), load_be<u32>(data), mask)
                                         : space.read(address_of(i));
    if (!value) return MadStatus::kInvalid;
    store_be<u32>(data, *value);
  }
  return MadStatus::kOk;
}

}  // namespace uhca::model
