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

constexpr size_t kMaxInterfaces = ipc::kMostInterfaces;

constinit std::array<Interface, kMaxInterfaces> the_interfaces;
constinit size_t interface_count = 0;
constinit pthread_once_t reading_interfaces = PTHREAD_ONCE_INIT;
// A Listing is known by its name, which points here.
constinit std::array<std::array<char, IF_NAMESIZE>, kMaxInterfaces> listed_names{};

using Line = std::array<char, 96>;

Line read_line(const char* interface, const char* file) {
  Line path{};
  Line line{};
  std::snprintf(path.data(), path.size(), "/sys/class/net/%s/%s", interface, file);
  with_spare_descriptors({}, [&] {
    const Fd input = make_private_fd([&] { return open(path.data(), O_RDONLY | O_CLOEXEC); });
    return input && read(input.get(), line.data(), line.size() - 1) >= 0 ? 0 : errno;
  });
  return line;
}

void read_interfaces_of(bool is_ethernet) {
  for (const char* name : ipc::interface_names(is_ethernet)) {
    const u32 host = std::strtoul(read_line(name, ipc::kHostNumberFile).data(), nullptr, 10);
    if (host == 0) return;
    Interface& interface = the_interfaces[interface_count];
    std::memcpy(listed_names[interface_count].data(), name, std::strlen(name));
    interface.owner = {host, static_cast<u8>(interface_count++)};
    interface.is_ethernet = is_ethernet;
    interface.mtu = std::strtoul(read_line(name, "mtu").data(), nullptr, 10);
    interface.flags = IFF_UP | IFF_RUNNING | IFF_BROADCAST | IFF_MULTICAST;
    const Line address = read_line(name, "address");
    for (size_t i = 0; i < interface.hardware_address().size(); ++i) {
      interface.address_bytes[i] = std::strtoul(&address[i * 3], nullptr, 16);
    }
  }
}

void read_interfaces() {
  const KeptErrno kept;
  read_interfaces_of(false);
  if (interface_count == 0) read_interfaces_of(true);
}

// What getifaddrs adds to libc's list for one interface, in one allocation that begins with its
// first entry.
struct Listing {
  std::array<ifaddrs, 3> entries;
  sockaddr_ll link;
  std::array<u8, kHardwareAddressBytes> link_overflow;  // sll_addr holds only eight bytes
  sockaddr_in ipv4, ipv4_mask, broadcast;
  sockaddr_in6 ipv6, ipv6_mask;
};

bool begins_listing(const ifaddrs& entry) {
  return std::ranges::any_of(listed_names,
                             [&](const auto& name) { return name.data() == entry.ifa_name; });
}

ifaddrs* make_listing(const Interface& interface) {
  auto* listing = static_cast<Listing*>(std::calloc(1, sizeof(Listing)));
  if (listing == nullptr) return nullptr;
  listing->link = {.sll_family = AF_PACKET,
                   .sll_ifindex = static_cast<int>(interface.index()),
                   .sll_hatype = interface.hardware_type(),
                   .sll_halen = static_cast<u8>(interface.hardware_address().size())};
  std::ranges::copy(interface.hardware_address(),
                    reinterpret_cast<u8*>(listing) + offsetof(Listing, link.sll_addr));
  listing->ipv4 = {.sin_family = AF_INET, .sin_addr = interface.ipv4()};
  listing->ipv4_mask = {.sin_family = AF_INET, .sin_addr = Interface::netmask()};
  listing->broadcast = {.sin_family = AF_INET, .sin_addr = interface.broadcast()};
  listing->ipv6.sin6_family = listing->ipv6_mask.sin6_family = AF_INET6;
  std::ranges::copy(interface.owner.ipv6(), listing->ipv6.sin6_addr.s6_addr);
  std::fill_n(listing->ipv6_mask.sin6_addr.s6_addr, ipc::kIpv6PrefixLength / 8, 0xff);

  const auto entry = [&](ifaddrs* next, void* address, void* mask, void* broadcast) {
    return ifaddrs{next,
                   listed_names[interface.owner.interface].data(),
                   interface.flags,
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

std::span<const Interface> interfaces() {
  if (placement() == nullptr || placement()->in_namespace) return {};
  pthread_once(&reading_interfaces, read_interfaces);
  return std::span(the_interfaces).first(interface_count);
}

const Interface* interface_numbered(size_t number) {
  return number < kMaxInterfaces && number < interfaces().size() ? &the_interfaces[number]
                                                                 : nullptr;
}

const Interface* interface_named(const char* name) {
  for (size_t number = 0; name != nullptr && number < kMaxInterfaces; ++number) {
    for (const bool is_ethernet : {false, true}) {
      if (std::strcmp(name, ipc::interface_names(is_ethernet)[number]) != 0) continue;
      const Interface* found = interface_numbered(number);
      return found != nullptr && found->is_ethernet == is_ethernet ? found : nullptr;
    }
  }
  return nullptr;
}

// Returns false if the ioctl is not about one of interfaces().
static bool answer_interface_ioctl(unsigned long request, void* argument) {
  constexpr std::array<unsigned long, 7> kQueries{SIOCGIFINDEX, SIOCGIFFLAGS,   SIOCGIFMTU,
                                                  SIOCGIFADDR,  SIOCGIFNETMASK, SIOCGIFBRDADDR,
                                                  SIOCGIFHWADDR};
  auto* query = static_cast<ifreq*>(argument);
  if (std::ranges::count(kQueries, request) == 0 || query == nullptr) return false;
  const Interface* named = interface_named(query->ifr_name);
  if (named == nullptr) return false;
  const Interface& interface = *named;
  if (request == SIOCGIFINDEX) query->ifr_ifindex = static_cast<int>(interface.index());
  if (request == SIOCGIFFLAGS) query->ifr_flags = static_cast<short>(interface.flags);
  if (request == SIOCGIFMTU) query->ifr_mtu = static_cast<int>(interface.mtu);
  if (request == SIOCGIFADDR) put_ipv4(query->ifr_addr, interface.ipv4());
  if (request == SIOCGIFNETMASK) put_ipv4(query->ifr_netmask, Interface::netmask());
  if (request == SIOCGIFBRDADDR) put_ipv4(query->ifr_broadaddr, interface.broadcast());
  if (request == SIOCGIFHWADDR) {
    query->ifr_hwaddr.sa_family = interface.hardware_type();
    std::memcpy(query->ifr_hwaddr.sa_data, interface.address_bytes.data(),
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

// Ours come last, so that a program that takes the first interface behaves as it would without us.
UHCA_INTERPOSE int getifaddrs(ifaddrs** list) noexcept {
  if (UHCA_NEXT(getifaddrs)(list) != 0) return -1;
  for (const auto& interface : uhca::shim::interfaces()) {
    while (*list != nullptr) list = &(*list)->ifa_next;
    *list = uhca::shim::make_listing(interface);
  }
  return 0;
}

UHCA_INTERPOSE void freeifaddrs(ifaddrs* list) noexcept {
  for (ifaddrs** link = &list; *link != nullptr;) {
    if (uhca::shim::begins_listing(**link)) {
      auto* listing = reinterpret_cast<uhca::shim::Listing*>(*link);
      *link = listing->entries.back().ifa_next;
      std::free(listing);
    } else {
      link = &(*link)->ifa_next;
    }
  }
  UHCA_NEXT(freeifaddrs)(list);
}

UHCA_INTERPOSE unsigned if_nametoindex(const char* name) noexcept {
  const auto* interface = uhca::shim::interface_named(name);
  return interface != nullptr ? interface->index() : UHCA_NEXT(if_nametoindex)(name);
}

UHCA_INTERPOSE char* if_indextoname(unsigned index, char name[IF_NAMESIZE]) noexcept {
  const auto* interface = uhca::shim::interface_with_index(index);
  if (interface == nullptr) return UHCA_NEXT(if_indextoname)(index, name);
  std::ranges::copy(uhca::shim::listed_names[interface->owner.interface], name);
  return name;
}
