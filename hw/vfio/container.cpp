#include "hw/vfio/container.h"

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstring>

namespace uhca::hw {
namespace {

template <class T>
T read_at(const std::vector<u8>& buffer, size_t offset) {
  return offset + sizeof(T) <= buffer.size() ? from_bytes<T>(ConstBytes(buffer).subspan(offset))
                                             : T{};
}

// Below 4 GiB lie the interrupt window and the bridges' own ranges, which old kernels do not list.
IovaRange usable_part(u64 first, u64 last) {
  first = std::max(first, u64{1} << 32);
  last = std::min(last, (u64{1} << 48) - 1);
  return last > first ? IovaRange{first, last - first + 1} : IovaRange{};
}

Result<IovaRange> largest_iova_range(int container) {
  std::vector<u8> buffer(16 * kPageSize);
  const vfio_iommu_type1_info request{.argsz = static_cast<u32>(buffer.size())};
  std::memcpy(buffer.data(), &request, sizeof request);
  if (ioctl(container, VFIO_IOMMU_GET_INFO, buffer.data()) != 0) {
    return fail_errno("asking for the IOMMU's address ranges");
  }
  const auto info = read_at<vfio_iommu_type1_info>(buffer, 0);
  for (u32 offset = (info.flags & VFIO_IOMMU_INFO_CAPS) != 0 ? info.cap_offset : 0; offset != 0;) {
    const auto header = read_at<vfio_info_cap_header>(buffer, offset);
    if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
      using Ranges = vfio_iommu_type1_info_cap_iova_range;
      IovaRange largest;
      for (u32 i = 0; i < read_at<u32>(buffer, offset + offsetof(Ranges, nr_iovas)); ++i) {
        const auto range =
            read_at<vfio_iova_range>(buffer, offset + sizeof(Ranges) + i * sizeof(vfio_iova_range));
        largest =
            std::ranges::max(largest, usable_part(range.start, range.end), {}, &IovaRange::size);
      }
      if (largest.size == 0) return fail(ENOTSUP, "the IOMMU maps no addresses above 4 GiB");
      return largest;
    }
    offset = header.next;
  }
  return usable_part(0, (u64{1} << 39) - 1);  // what every IOMMU has
}

Result<> check_function(const PciFunction& function) {
  TRY(check_product(function));
  if (sysconf(_SC_PAGESIZE) != kPageSize) return fail(ENOTSUP, "uhca needs pages of 4 KiB");
  if (function.iommu_group.empty()) return fail(ENODEV, "it is behind no IOMMU");
  if (function.driver != "vfio-pci") {
    return fail(EBUSY, "it is bound to {}, and not to vfio-pci",
                function.driver.empty() ? "no driver" : function.driver);
  }
  return {};
}

}  // namespace

Result<VfioDevice> acquire_vfio_device(const PciFunction& function) {
  TRY(check_function(function));
  VfioDevice vfio;
  vfio.container.reset(open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC));
  if (!vfio.container) return fail_errno("opening /dev/vfio/vfio");
  const int container = vfio.container.get();
  // Version 2 unmaps only whole mappings, and any number of them in one call.
  if (ioctl(container, VFIO_GET_API_VERSION) != VFIO_API_VERSION ||
      ioctl(container, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) != 1) {
    return fail(ENOTSUP, "the kernel's VFIO has no type 1 IOMMU driver");
  }

  vfio.group.reset(open(function.group_device().c_str(), O_RDWR | O_CLOEXEC));
  if (!vfio.group && errno == EBUSY) {
    return fail(EBUSY, "another program, or another function's driver, holds its IOMMU group {}",
                function.iommu_group);
  }
  if (!vfio.group) return fail_errno("opening {}", function.group_device());
  vfio_group_status status{.argsz = sizeof status};
  if (ioctl(vfio.group.get(), VFIO_GROUP_GET_STATUS, &status) != 0 ||
      (status.flags & VFIO_GROUP_FLAGS_VIABLE) == 0) {
    return fail(EBUSY, "a kernel driver holds another device of its IOMMU group {}",
                function.iommu_group);
  }
  if (ioctl(vfio.group.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0 ||
      ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) != 0) {
    return fail_errno("attaching IOMMU group {}", function.iommu_group);
  }
  vfio.iovas = TRY(largest_iova_range(container));

  vfio.device.reset(
      ioctl(vfio.group.get(), VFIO_GROUP_GET_DEVICE_FD, function.identity.address.c_str()));
  if (!vfio.device) return fail_errno("opening the device");
  return vfio;
}

}  // namespace uhca::hw
