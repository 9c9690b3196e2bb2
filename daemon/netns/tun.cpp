#include "daemon/netns/tun.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include <climits>

#include "base/text.h"

namespace uhca::daemon {
namespace {

constexpr size_t kLongestPacket = 0xffff + 40;  // IPv6's length leaves out its header.
constexpr size_t kMostNextHops = 65'536;

std::string contents_of(const Fd& file) {
  std::string text;
  for (std::array<char, 4096> block;;) {
    const ssize_t length = pread(file.get(), block.data(), block.size(), std::ssize(text));
    if (length <= 0) return text;
    text.append(block.data(), length);
  }
}

std::string_view take_word(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  return take_until(line, " \t");
}

u32 from_hex(std::string_view digits) {
  u32 value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 16);
  return value;
}

// In /proc/net/igmp, a line that begins with an interface's index is followed by an indented one
// for each group. A group is printed as the number that its bytes make in memory.
void add_ipv4_groups(std::string_view text, u32 index, std::vector<SocketAddress>& groups) {
  for (bool ours = false; !text.empty();) {
    std::string_view line = take_until(text, "\n");
    if (!line.starts_with('\t')) {
      ours = parse_number<u32>(take_word(line)) == index;
    } else if (ours) {
      groups.push_back(SocketAddress::of_ip_bytes(bytes_of(from_hex(take_word(line)))));
    }
  }
}

// Each line of /proc/net/igmp6 begins with an interface's index, its name and a group.
void add_ipv6_groups(std::string_view text, u32 index, std::vector<SocketAddress>& groups) {
  while (!text.empty()) {
    std::string_view line = take_until(text, "\n");
    if (parse_number<u32>(take_word(line)) != index) continue;
    take_word(line);
    const std::string_view digits = take_word(line);
    SocketAddress group{.family = AF_INET6};
    if (digits.size() != group.bytes.size() * 2) continue;
    for (size_t i = 0; i < group.bytes.size(); ++i)
      group.bytes[i] = from_hex(digits.substr(i * 2, 2));
    const bool leaves_the_host = (group.bytes[1] & 0xf) > 1;
    if (leaves_the_host) groups.push_back(group);
  }
}

}  // namespace

Result<TunFiles> TunFiles::open() {
  TunFiles opened;
  auto& files = opened.files;
  files[kDevice].reset(::open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (!files[kDevice]) {
    Error error = fail_errno("cannot open /dev/net/tun").error();
    error.message +=
        "; root can `modprobe tun` and give the file mode 666, and Docker takes "
        "`--device /dev/net/tun`";
    return Failure(std::move(error));
  }
  files[kRequests] = TRY(RouteNetlink::open_socket(0));
  files[kChanges] =
      TRY(RouteNetlink::open_socket(RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                                    RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE));
  for (const auto& [file, path] : {std::pair{kIpv4Groups, "/proc/self/net/igmp"},
                                   std::pair{kIpv6Groups, "/proc/self/net/igmp6"}}) {
    // A kernel with no IPv6 has no such file, and no such groups.
    files[file].reset(::open(access(path, F_OK) == 0 ? path : "/dev/null", O_RDONLY | O_CLOEXEC));
    if (!files[file]) return fail_errno("cannot open {}", path);
  }
  return opened;
}

Tun::Tun(TunFiles& files)
    : device_(std::move(files.files[TunFiles::kDevice])),
      netlink_(std::move(files.files[TunFiles::kRequests])),
      changes_(std::move(files.files[TunFiles::kChanges])),
      ipv4_groups_(std::move(files.files[TunFiles::kIpv4Groups])),
      ipv6_groups_(std::move(files.files[TunFiles::kIpv6Groups])),
      buffer_(sizeof(Offload) + kLongestPacket) {}

Result<std::unique_ptr<Tun>> Tun::create(EventLoop& loop, TunFiles files, Home home) {
  std::unique_ptr<Tun> tun(new Tun(files));
  ifreq request{};
  std::ranges::copy("ib%d", request.ifr_name);
  request.ifr_flags = static_cast<short>(IFF_TUN | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
  if (ioctl(tun->fd(), TUNSETIFF, &request) != 0 ||
      ioctl(tun->fd(), TUNSETLINK, ARPHRD_INFINIBAND) != 0 ||
      ioctl(tun->fd(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) != 0 ||
      ioctl(tun->fd(), TUNSETPERSIST, home == Home::kOwnNamespace ? 1 : 0) != 0 ||
      ioctl(tun->changes_.get(), SIOCGIFINDEX, &request) != 0) {
    return fail_errno("cannot make a TUN interface");
  }
  tun->home_ = home;
  tun->name_ = request.ifr_name;
  tun->index_ = request.ifr_ifindex;
  tun->watch_ =
      TRY(loop.watch(tun->changes_.get(), EPOLLIN, [self = tun.get()](u32) { self->refresh(); }));
  return tun;
}

Result<> Tun::bring_up() {
  TRY(netlink_.bring_up(index_));
  refresh();
  return {};
}

Result<> Tun::set_carrier(bool present) {
  const int carrier = present ? 1 : 0;
  if (ioctl(fd(), TUNSETCARRIER, &carrier) != 0)
    return fail_errno("cannot set {}'s carrier", name_);
  return {};
}

Result<> Tun::add_address(const InterfaceAddress& address) {
  const Result<> added = netlink_.add_address(index_, address);
  const bool no_ipv6 = !added && address.address.family == AF_INET6 &&
                       (added.error().code == EACCES || added.error().code == EOPNOTSUPP);
  return no_ipv6 ? Result<>() : added;
}

SocketAddress Tun::next_hop(const SocketAddress& destination) {
  if (next_hops_.size() >= kMostNextHops) next_hops_.clear();
  const auto [entry, is_new] = next_hops_.try_emplace(destination);
  if (is_new) entry->second = netlink_.route(index_, destination).gateway.value_or(destination);
  return entry->second;
}

std::optional<SocketAddress> Tun::direct_source(const SocketAddress& peer) {
  const RouteNetlink::Route route = netlink_.route(0, peer);
  return route.index == index_ && !route.gateway ? route.source : std::nullopt;
}

bool Tun::is_settling(const SocketAddress& address) {
  return address.family == AF_INET6 &&
         std::ranges::count(state_.addresses, address, &InterfaceAddress::address) != 0 &&
         !netlink_.route(index_, address).is_local;
}

void Tun::refresh() {
  // The notices only say that something has changed, so it does not matter if some were lost.
  while (recv(changes_.get(), nullptr, 0, 0) >= 0 || errno == ENOBUFS) {
  }
  next_hops_.clear();
  const auto link = netlink_.link_state(index_).value_or(RouteNetlink::LinkState{});
  State now{link.up, link.mtu};
  if (now.up) {
    now.addresses = netlink_.addresses(index_).value_or(state_.addresses);
    add_ipv4_groups(contents_of(ipv4_groups_), index_, now.groups);
    add_ipv6_groups(contents_of(ipv6_groups_), index_, now.groups);
  }
  if (std::exchange(state_, now) != now) on_change_();
}

std::expected<Tun::Packet, int> Tun::read() {
  const ssize_t length = ::read(fd(), buffer_.data(), buffer_.size());
  if (length < 0) return std::unexpected(errno);
  const ConstBytes bytes =
      std::span(buffer_).first(std::clamp<size_t>(length, sizeof(Offload), buffer_.size()));
  return Packet{from_bytes<Offload>(bytes), bytes.subspan(sizeof(Offload))};
}

void Tun::write(const Offload& offload, std::span<const ConstBytes> parts) {
  std::array<iovec, IOV_MAX> pieces;
  pieces[0] = {const_cast<Offload*>(&offload), sizeof offload};
  for (size_t i = 0; i < parts.size(); ++i)
    pieces.at(i + 1) = {const_cast<u8*>(parts[i].data()), parts[i].size()};
  [[maybe_unused]] const ssize_t written =
      writev(fd(), pieces.data(), static_cast<int>(parts.size() + 1));
}

}  // namespace uhca::daemon
