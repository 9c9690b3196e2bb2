#include "shim/sockets/interface.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include <cstdarg>
#include <cstdio>

#include "base/private_fd.h"
#include "shim/device_file.h"
#include "shim/spare_descriptors.h"

namespace uhca::shim {
namespace {

constinit Interface the_interface;
constinit pthread_once_t reading_interface = PTHREAD_ONCE_INIT;

using Line = std::array<char, 96>;

Line read_line(const char* file) {
  Line path{};
  Line line{};
  std::snprintf(path.data(), path.size(), "/sys/class/net/%s/%s", ipc::kInterfaceNames[0], file);
  with_spare_descriptors({}, [&] {
    const Fd input = make_private_fd([&] { return open(path.data(), O_RDONLY | O_CLOEXEC); });
    return input && read(input.get(), line.data(), line.size() - 1) >= 0 ? 0 : errno;
  });
  return line;
}

void read_interface() {
  const KeptErrno kept;
  the_interface.host_number = std::strtoul(read_line(ipc::kHostNumberFile).data(), nullptr, 10);
  the_interface.flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST | IFF_MULTICAST;
  const Line address = read_line("address");
  for (size_t i = 0; i < kHardwareAddressBytes; ++i) {
    the_interface.hardware_address[i] = std::strtoul(&address[i * 3], nullptr, 16);
  }
}

// What getifaddrs adds to libc's list, in one allocation that begins with its first entry.
struct Listing {
  std::array<ifaddrs, 3> entries;
  sockaddr_ll link;
  std::array<u8, kHardwareAddressBytes> link_overflow;  // sll_addr holds only eight bytes
  sockaddr_in ipv4, ipv4_mask, broadcast;
  sockaddr_in6 ipv6, ipv6_mask;
};

constinit std::array<char, IF_NAMESIZE> listed_name{'i', 'b', '0'};

ifaddrs* make_listing(const Interface& ib0) {
  auto* listing = static_cast<Listing*>(std::calloc(1, sizeof(Listing)));
  if (listing == nullptr) return nullptr;
  listing->link = {.sll_family = AF_PACKET,
                   .sll_ifindex = ipc::kInterfaceIndex,
                   .sll_hatype = ARPHRD_INFINIBAND,
                   .sll_halen = kHardwareAddressBytes};
  std::ranges::copy(ib0.hardware_address,
                    reinterpret_cast<u8*>(listing) + offsetof(Listing, link.sll_addr));
  listing->ipv4 = {.sin_family = AF_INET, .sin_addr = ib0.ipv4()};
  listing->ipv4_mask = {.sin_family = AF_INET, .sin_addr = Interface::netmask()};
  listing->broadcast = {.sin_family = AF_INET, .sin_addr = Interface::broadcast()};
  listing->ipv6.sin6_family = listing->ipv6_mask.sin6_family = AF_INET6;
  std::ranges::copy(ipc::HostInterface{ib0.host_number}.ipv6(), listing->ipv6.sin6_addr.s6_addr);
  std::fill_n(listing->ipv6_mask.sin6_addr.s6_addr, ipc::kIpv6PrefixLength / 8, 0xff);

  const auto entry = [&](ifaddrs* next, void* address, void* mask, void* broadcast) {
    return ifaddrs{next,
                   listed_name.data(),
                   ib0.flags,
                   static_cast<sockaddr*>(address),
                   static_cast<sockaddr*>(mask),
                   {static_cast<sockaddr*>(broadcast)}};
  };
  auto& entries = listing->entries;
  entries = {entry(&entries[1], &listing->link, nullptr, nullptr),
             entry(&entries[2], &listing->ipv4, &listing->ipv4_mask, &listing->broadcast),
             entry(nullptr, &listing->ipv6, &listing->ipv6_mask, nullptr)};
  return entries.data();
}

void put_ipv4(sockaddr& field, in_addr address) {
  const sockaddr_in in{.sin_family = AF_INET, .sin_addr = address};
  std::memcpy(&field, &in, sizeof in);
}

}  // namespace

const Interface* interface() {
  if (placement() == nullptr) return nullptr;
  pthread_once(&reading_interface, read_interface);
  return the_interface.host_number != 0 ? &the_interface : nullptr;
}

// Returns false if the ioctl is not about ib0.
static bool answer_interface_ioctl(unsigned long request, void* argument) {
  constexpr std::array<unsigned long, 7> kQueries{SIOCGIFINDEX, SIOCGIFFLAGS,   SIOCGIFMTU,
                                                  SIOCGIFADDR,  SIOCGIFNETMASK, SIOCGIFBRDADDR,
                                                  SIOCGIFHWADDR};
  auto* query = static_cast<ifreq*>(argument);
  if (std::ranges::count(kQueries, request) == 0 || query == nullptr ||
      !names_interface(query->ifr_name)) {
    return false;
  }
  const Interface& ib0 = *interface();
  if (request == SIOCGIFINDEX) query->ifr_ifindex = ipc::kInterfaceIndex;
  if (request == SIOCGIFFLAGS) query->ifr_flags = static_cast<short>(ib0.flags);
  if (request == SIOCGIFMTU) query->ifr_mtu = ipc::kInterfaceMtu;
  if (request == SIOCGIFADDR) put_ipv4(query->ifr_addr, ib0.ipv4());
  if (request == SIOCGIFNETMASK) put_ipv4(query->ifr_netmask, Interface::netmask());
  if (request == SIOCGIFBRDADDR) put_ipv4(query->ifr_broadaddr, Interface::broadcast());
  if (request == SIOCGIFHWADDR) {
    query->ifr_hwaddr.sa_family = ARPHRD_INFINIBAND;
    std::memcpy(query->ifr_hwaddr.sa_data, ib0.hardware_address.data(),
                sizeof query->ifr_hwaddr.sa_data);
  }
  return true;
}

}  // namespace uhca::shim

UHCA_INTERPOSE int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (int result = 0; uhca::shim::answer_device_ioctl(fd, request, argument, result)) return result;
  if (uhca::shim::answer_interface_ioctl(request, argument)) return 0;
  return UHCA_NEXT(ioctl)(fd, request, argument);
}

// ib0 comes last, so that a program that takes the first interface behaves as it would without us.
UHCA_INTERPOSE int getifaddrs(ifaddrs** list) noexcept {
  if (UHCA_NEXT(getifaddrs)(list) != 0) return -1;
  if (const auto* ib0 = uhca::shim::interface()) {
    ifaddrs** end = list;
    while (*end != nullptr) end = &(*end)->ifa_next;
    *end = uhca::shim::make_listing(*ib0);
  }
  return 0;
}

UHCA_INTERPOSE void freeifaddrs(ifaddrs* list) noexcept {
  for (ifaddrs** link = &list; *link != nullptr; link = &(*link)->ifa_next) {
    if ((*link)->ifa_name != uhca::shim::listed_name.data()) continue;
    std::free(std::exchange(*link, nullptr));
    break;
  }
  UHCA_NEXT(freeifaddrs)(list);
}

UHCA_INTERPOSE unsigned if_nametoindex(const char* name) noexcept {
  return uhca::shim::names_interface(name) ? uhca::ipc::kInterfaceIndex
                                           : UHCA_NEXT(if_nametoindex)(name);
}

UHCA_INTERPOSE char* if_indextoname(unsigned index, char name[IF_NAMESIZE]) noexcept {
  if (index != uhca::ipc::kInterfaceIndex || uhca::shim::interface() == nullptr) {
    return UHCA_NEXT(if_indextoname)(index, name);
  }
  std::ranges::copy(uhca::shim::listed_name, name);
  return name;
}
