#include "daemon/netns/tun.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <climits>

#include "base/text.h"
#include "daemon/netns/errand.h"

namespace uhca::daemon {
namespace {

constexpr size_t kLinkHeaderBytes = ib::EthernetHeader::kUntaggedBytes;
// IPv6's length leaves out its header.
constexpr size_t kLongestPacket = kLinkHeaderBytes + 0xffff + 40;
constexpr size_t kMostNextHops = 65'536;

constexpr u32 notices_of(std::initializer_list<rtnetlink_groups> groups) {
  u32 bits = 0;
  for (const rtnetlink_groups group : groups) bits |= 1U << (group - 1);
  return bits;
}

constexpr u32 kFollowedNotices =
    notices_of({RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV4_ROUTE,
                RTNLGRP_IPV6_ROUTE, RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_RULE, RTNLGRP_NEXTHOP,
                RTNLGRP_IPV4_NETCONF, RTNLGRP_IPV6_NETCONF});

// The kernel counts from the start of a frame, and we from that of its IP packet.
Offload shifted(Offload offload, int bytes) {
  if (offload.needs_checksum()) offload.checksum_start += bytes;
  if (offload.header_bytes != 0) offload.header_bytes += bytes;
  return offload;
}

bool is_same_file(const Fd& one, const Fd& other) {
  struct stat first{};
  struct stat second{};
  return fstat(one.get(), &first) == 0 && fstat(other.get(), &second) == 0 &&
         first.st_ino == second.st_ino;
}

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
  files[kChanges] = TRY(RouteNetlink::open_socket(kFollowedNotices));
  for (const auto& [file, path] : {std::pair{kIpv4Groups, "/proc/self/net/igmp"},
                                   std::pair{kIpv6Groups, "/proc/self/net/igmp6"}}) {
    // A kernel with no IPv6 has no such file, and no such groups.
    files[file].reset(::open(access(path, F_OK) == 0 ? path : "/dev/null", O_RDONLY | O_CLOEXEC));
    if (!files[file]) return fail_errno("cannot open {}", path);
  }
  // Such a socket only sends. Where it is forbidden, a file on which sending fails stands in.
  files[kRawIpv4].reset(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW));
  if (!files[kRawIpv4]) files[kRawIpv4].reset(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!files[kRawIpv4]) return fail_errno("cannot open a raw socket");
  return opened;
}

Result<TunFiles> TunFiles::open_in(const Fd& network_namespace) {
  const auto errand = [target = network_namespace.get()]() -> Result<std::vector<Fd>> {
    if (setns(target, CLONE_NEWNET) != 0) {
      const Fd owner(ioctl(target, NS_GET_USERNS));
      if (!owner || setns(owner.get(), CLONE_NEWUSER) != 0 || setns(target, CLONE_NEWNET) != 0)
        return fail_errno("cannot enter its namespace");
    }
    TunFiles opened = TRY(open());
    return std::vector(std::move_iterator(opened.files.begin()),
                       std::move_iterator(opened.files.end()));
  };
  std::vector<Fd> files = TRY(open_in_child(kCount, errand));
  TunFiles opened;
  std::ranges::move(files, opened.files.begin());
  return opened;
}

Tun::Tun(EventLoop& loop, Fd device, Home home)
    : loop_(loop),
      device_(std::move(device)),
      home_(home),
      buffer_(sizeof(Offload) + kLongestPacket) {}

Result<std::unique_ptr<Tun>> Tun::create(EventLoop& loop, TunFiles files, Home home,
                                         const std::optional<ib::Mac>& mac) {
  std::unique_ptr<Tun> tun(new Tun(loop, std::move(files.files[TunFiles::kDevice]), home));
  ifreq request{};
  std::ranges::copy(std::string_view(mac ? "roce%d" : "ib%d"), request.ifr_name);
  request.ifr_flags =
      static_cast<short>((mac ? IFF_TAP : IFF_TUN) | IFF_NO_PI | IFF_VNET_HDR | IFF_TUN_EXCL);
  ifreq address{};
  address.ifr_hwaddr.sa_family = ARPHRD_ETHER;
  std::ranges::copy(mac.value_or(ib::Mac{}), address.ifr_hwaddr.sa_data);
  if (ioctl(tun->fd(), TUNSETIFF, &request) != 0 ||
      (mac ? ioctl(tun->fd(), SIOCSIFHWADDR, &address)
           : ioctl(tun->fd(), TUNSETLINK, ARPHRD_INFINIBAND)) != 0 ||
      ioctl(tun->fd(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) != 0) {
    return fail_errno("cannot make a TUN interface");
  }
  tun->state_.name = request.ifr_name;
  tun->mac_ = mac;
  TRY(tun->settle_in(files));
  if (mac) TRY(tun->netlink_.stop_arp(tun->index_));
  return tun;
}

// The files are those of the namespace that has the interface now.
Result<> Tun::settle_in(TunFiles& files) {
  ifreq request{};
  if (ioctl(fd(), TUNSETPERSIST, home_ == Home::kOwnNamespace && !has_moved_ ? 1 : 0) != 0 ||
      ioctl(fd(), TUNGETIFF, &request) != 0 ||
      ioctl(files.files[TunFiles::kChanges].get(), SIOCGIFINDEX, &request) != 0) {
    return fail_errno("cannot find the TUN interface");
  }
  watch_ =
      TRY(loop_.watch(files.files[TunFiles::kChanges].get(), EPOLLIN, [this](u32) { refresh(); }));
  index_ = request.ifr_ifindex;
  netlink_ = RouteNetlink(std::move(files.files[TunFiles::kRequests]));
  changes_ = std::move(files.files[TunFiles::kChanges]);
  ipv4_groups_ = std::move(files.files[TunFiles::kIpv4Groups]);
  ipv6_groups_ = std::move(files.files[TunFiles::kIpv6Groups]);
  raw_ipv4_ = std::move(files.files[TunFiles::kRawIpv4]);
  return {};
}

// The interface has left its namespace. It fails with EBADFD if it was deleted.
Result<> Tun::follow_move() {
  const Fd now(ioctl(fd(), TUNGETDEVNETNS));
  if (!now) return fail_errno("cannot open its namespace");
  if (!first_namespace_) first_namespace_.reset(ioctl(changes_.get(), SIOCGSKNS));
  has_moved_ = !is_same_file(now, first_namespace_);
  TunFiles files = TRY(TunFiles::open_in(now));
  return settle_in(files);
}

Result<> Tun::bring_up() {
  TRY(netlink_.bring_up(index_));
  refresh();
  return {};
}

Result<> Tun::set_carrier(bool present) {
  const int carrier = present ? 1 : 0;
  if (ioctl(fd(), TUNSETCARRIER, &carrier) != 0)
    return fail_errno("cannot set an interface's carrier");
  return {};
}

Result<> Tun::add_address(const InterfaceAddress& address) {
  const Result<> added = netlink_.add_address(index_, address);
  const bool no_ipv6 = !added && address.address.family == AF_INET6 &&
                       (added.error().code == EACCES || added.error().code == EOPNOTSUPP);
  return no_ipv6 ? Result<>() : added;
}

// A TUN device is not told the next hop, so we ask the kernel to route such a packet again. One
// that is being forwarded is taken to have come in by the interface that leads back to its source.
SocketAddress Tun::next_hop(const SocketAddress& source, const SocketAddress& destination) {
  if (next_hops_.size() >= kMostNextHops) next_hops_.clear();
  const auto [entry, is_new] = next_hops_.try_emplace({source, destination});
  if (!is_new) return entry->second;
  const RouteNetlink::Route back = netlink_.route({.to = source});
  RouteNetlink::Route route =
      netlink_.route({.to = destination, .from = source, .entry = back.is_local ? 0 : back.index});
  if (route.index != index_) route = netlink_.route({.to = destination, .exit = index_});
  return entry->second = route.gateway.value_or(destination);
}

std::optional<SocketAddress> Tun::gateway_to(const SocketAddress& peer, bool is_bound) {
  const RouteNetlink::Route route = netlink_.route({.to = peer, .exit = is_bound ? index_ : 0});
  return route.index == index_ ? route.gateway : std::nullopt;
}

std::optional<SocketAddress> Tun::source_for(const SocketAddress& peer) {
  return netlink_.route({.to = peer}).source;
}

std::optional<SocketAddress> Tun::direct_source(const SocketAddress& peer) {
  const RouteNetlink::Route route = netlink_.route({.to = peer});
  return route.index == index_ && !route.gateway ? route.source : std::nullopt;
}

bool Tun::is_settling(const SocketAddress& address) {
  return address.family == AF_INET6 &&
         std::ranges::count(state_.addresses, address, &InterfaceAddress::address) != 0 &&
         !netlink_.route({.to = address, .exit = index_}).is_local;
}

void Tun::refresh() {
  // The state is read afresh, so it matters little if notices were lost.
  bool was_down = RouteNetlink::read_notices(changes_, index_) || !state_.up;
  next_hops_.clear();
  State now{.times_up = state_.times_up};
  auto link = netlink_.link_state(index_);
  if (!link) {
    const Result<> followed = follow_move();
    if (!followed && followed.error().code != EBADFD) now.why_lost = followed.error().message;
    link = netlink_.link_state(index_);
    was_down = true;
  }
  if (link) {
    now.up = link->up;
    now.mtu = link->mtu;
    if (mac_) mac_ = link->mac;
    if (!has_moved_) now.name = link->name;
  }
  if (now.up && was_down) {
    ++now.times_up;
    // The kernel refuses a route if IPv6 is off, or if the user has taken an address away.
    for (const IpRoute& route : has_moved_ ? std::span<IpRoute>() : routes_)
      (void)netlink_.add_route(index_, route);
  }
  if (now.up) {
    now.addresses = netlink_.addresses(index_).value_or(state_.addresses);
    add_ipv4_groups(contents_of(ipv4_groups_), index_, now.groups);
    add_ipv6_groups(contents_of(ipv6_groups_), index_, now.groups);
  }
  if (std::exchange(state_, now) != now) on_change_();
}

// IPv4 refuses a packet from a wire that has one of the host's own addresses, and IPv6 does not.
bool Tun::send_as_host(const SocketAddress& destination, ConstBytes packet) {
  if (destination.family == AF_INET6) {
    write({}, std::array{packet});
    return true;
  }
  const sockaddr_in to{.sin_family = AF_INET, .sin_addr = {htonl(destination.ipv4())}};
  return sendto(raw_ipv4_.get(), packet.data(), packet.size(), 0,
                reinterpret_cast<const sockaddr*>(&to), sizeof to) >= 0;
}

std::expected<Tun::Packet, int> Tun::read() {
  const ssize_t length = ::read(fd(), buffer_.data(), buffer_.size());
  if (length < 0) return std::unexpected(errno);
  const ConstBytes bytes =
      std::span(buffer_).first(std::clamp<size_t>(length, sizeof(Offload), buffer_.size()));
  const Packet packet{from_bytes<Offload>(bytes), bytes.subspan(sizeof(Offload))};
  if (!mac_) return packet;
  const auto header = ib::EthernetHeader::read(packet.bytes);
  if (!header || header->tag ||
      (header->type != ib::EtherType::kIpv4 && header->type != ib::EtherType::kIpv6)) {
    return Packet{};
  }
  return Packet{shifted(packet.offload, -int{kLinkHeaderBytes}),
                packet.bytes.subspan(kLinkHeaderBytes)};
}

void Tun::write(const Offload& offload, std::span<const ConstBytes> parts) {
  struct {
    Offload offload;
    std::array<u8, kLinkHeaderBytes> link;
  } front{mac_ ? shifted(offload, kLinkHeaderBytes) : offload};
  if (mac_) {
    const bool is_ipv4 = ib::IpVersion::get(parts.front()) == 4;
    ib::EthernetHeader{.destination = *mac_,
                       .type = is_ipv4 ? ib::EtherType::kIpv4 : ib::EtherType::kIpv6}
        .write(front.link);
  }
  std::array<iovec, IOV_MAX> pieces;
  pieces[0] = {&front, sizeof offload + (mac_ ? kLinkHeaderBytes : 0)};
  for (size_t i = 0; i < parts.size(); ++i)
    pieces.at(i + 1) = {const_cast<u8*>(parts[i].data()), parts[i].size()};
  [[maybe_unused]] const ssize_t written =
      writev(fd(), pieces.data(), static_cast<int>(parts.size() + 1));
}

}  // namespace uhca::daemon
