#include "model/network/agents/vpd.h"

#include "base/byte_order.h"

namespace uhca::model {
namespace {

// The last part of each memory is its owner's to write. The rest is made anew for each read.
constexpr size_t kUserVpdOffset = 0x200;
using VpdImage = std::array<u8, kUserVpdOffset + kUserVpdBytes>;

// These fields are ours, and both memories begin with them.
struct VpdHeader {
  using VendorId = Field<0, 24>;
  using NodeType = Field<24, 8>;
  using Guid = Field<32, 64>;  // The module has the node's, and the chassis the system image's.
  using PortCount = Field<96, 8>;
  using PartNumber = Section<128, 128>;
};

// ibis reads these. Each list starts with its length.
struct VpdPlaces {
  using Firmware = Section<0x20 * 8, 24>;
  using SerialNumber = Section<0x3e * 8, 256>;
  static constexpr size_t kModuleSensors = 0x177;
  static constexpr size_t kModuleSupplies = kModuleSensors + 12;
  static constexpr size_t kChassisSensors = 0x9e;
  static constexpr size_t kChassisSupplies = kChassisSensors + 24;
  static constexpr size_t kChassisFans = kChassisSupplies + 52;
};

// The length has a slot as wide as a record.
template <class Record>
void put_vpd_list(VpdImage& image, size_t offset, size_t count, auto value_of) {
  image[offset] = count;
  for (size_t i = 0; i < count; ++i)
    store_be<Record>(&image[offset + (i + 1) * sizeof(Record)], value_of(i));
}

VpdImage make_vpd(const Unit& unit, bool of_chassis) {
  const Baseboard& board = unit.board();
  VpdImage image{};
  VpdHeader::VendorId::set(image, ib::kOurVendorId);
  VpdHeader::NodeType::set(image, unit.plan().kind);
  VpdHeader::Guid::set(image, of_chassis ? unit.plan().system_image_guid : unit.plan().guid);
  VpdHeader::PortCount::set(image, unit.plan().port_count());
  VpdHeader::PartNumber::set(image, unit.part_number());
  VpdPlaces::Firmware::set(image, unit.chip().firmware);  // Each number keeps its low byte.
  VpdPlaces::SerialNumber::set(image, unit.serial_number());
  put_vpd_list<u16>(image, of_chassis ? VpdPlaces::kChassisSensors : VpdPlaces::kModuleSensors,
                    board.temperatures.size(), [&](size_t i) { return board.temperatures[i] / 8; });
  put_vpd_list<u32>(image, of_chassis ? VpdPlaces::kChassisSupplies : VpdPlaces::kModuleSupplies,
                    kSupplies,
                    [&](size_t i) { return raw(board.supplies[i]) << 16 | unit.watts(i); });
  if (of_chassis) {
    put_vpd_list<u16>(image, VpdPlaces::kChassisFans, unit.fan_count(),
                      [&](size_t i) { return board.fans[i]; });
  }
  std::ranges::copy(board.user_vpd[of_chassis ? 1 : 0], &image[kUserVpdOffset]);
  return image;
}

ib::CommandStatus check_vpd_range(u8 device, size_t offset, size_t count) {
  using enum ib::CommandStatus;
  if (device != ib::VpdAccess::kModule && device != ib::VpdAccess::kChassis) return kNoSuchVpd;
  if (offset >= sizeof(VpdImage)) return kBadOffset;
  return offset + count > sizeof(VpdImage) ? kBadByteCount : kOk;
}

}  // namespace

ib::CommandStatus read_vpd(const Unit& unit, u8 device, size_t offset, Bytes to) {
  const ib::CommandStatus status = check_vpd_range(device, offset, to.size());
  if (status != ib::CommandStatus::kOk) return status;
  const VpdImage image = make_vpd(unit, device == ib::VpdAccess::kChassis);
  std::copy_n(&image[offset], to.size(), to.begin());
  return status;
}

ib::CommandStatus write_vpd(const Unit& unit, u8 device, size_t offset, ConstBytes from) {
  const ib::CommandStatus status = check_vpd_range(device, offset, from.size());
  if (status != ib::CommandStatus::kOk) return status;
  if (offset < kUserVpdOffset) return ib::CommandStatus::kWriteProtected;
  auto& memory = unit.edit().user_vpd[device == ib::VpdAccess::kChassis ? 1 : 0];
  std::ranges::copy(from, &memory[offset - kUserVpdOffset]);
  return status;
}

}  // namespace uhca::model
