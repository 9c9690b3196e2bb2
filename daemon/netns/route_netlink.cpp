#include "daemon/netns/route_netlink.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

namespace uhca::daemon {
namespace {

constexpr u8 kOperationallyUp = 6;  // RFC 2863's state, which linux/if.h calls IF_OPER_UP.
constexpr u32 kRouteMetric = 2048;  // `ip route add` gives IPv4 routes 0, and IPv6 routes 1024.

class NetlinkRequest {
 public:
  template <class Body>
  NetlinkRequest(u16 type, u16 flags, const Body& body) {
    mnl_nlmsg_put_header(buffer_.data());
    header().nlmsg_type = type;
    header().nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    std::memcpy(mnl_nlmsg_put_extra_header(&header(), sizeof body), &body, sizeof body);
  }

  void put(u16 type, ConstBytes value) {
    mnl_attr_put(&header(), type, value.size(), value.data());
  }
  nlmsghdr& header() { return *reinterpret_cast<nlmsghdr*>(buffer_.data()); }

 private:
  alignas(nlmsghdr) std::array<u8, 256> buffer_{};
};

template <class Body>
Body body_of(const nlmsghdr& message) {
  return from_bytes<Body>({static_cast<const u8*>(mnl_nlmsg_get_payload(&message)),
                           mnl_nlmsg_get_payload_len(&message)});
}

// Gives no bytes if the message has no such attribute.
template <class Body>
ConstBytes attribute_in(const nlmsghdr& message, u16 type) {
  struct Search {
    u16 type;
    ConstBytes found;
  } search{type};
  const auto look = [](const nlattr* attribute, void* state) -> int {
    if (auto& search = *static_cast<Search*>(state); mnl_attr_get_type(attribute) == search.type) {
      search.found = {static_cast<const u8*>(mnl_attr_get_payload(attribute)),
                      mnl_attr_get_payload_len(attribute)};
    }
    return MNL_CB_OK;
  };
  mnl_attr_parse(&message, sizeof(Body), look, &search);
  return search.found;
}

template <class Body>
std::optional<SocketAddress> address_in(const nlmsghdr& message, u16 type) {
  const ConstBytes bytes = attribute_in<Body>(message, type);
  return bytes.empty() ? std::nullopt : std::optional(SocketAddress::of_ip_bytes(bytes));
}

// An IPv4 route may have an IPv6 gateway, which comes after its family.
std::optional<SocketAddress> gateway_in(const nlmsghdr& route) {
  const ConstBytes via = attribute_in<rtmsg>(route, RTA_VIA);
  if (via.size() <= sizeof(sa_family_t)) return address_in<rtmsg>(route, RTA_GATEWAY);
  return SocketAddress::of_ip_bytes(via.subspan(sizeof(sa_family_t)));
}

ifinfomsg about_link(u32 index) { return {.ifi_index = static_cast<int>(index)}; }

}  // namespace

Result<Fd> RouteNetlink::open_socket(u32 groups) {
  Fd opened(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl own{.nl_family = AF_NETLINK, .nl_groups = groups};
  if (!opened || bind(opened.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0)
    return fail_errno("cannot open a netlink socket");
  return opened;
}

bool RouteNetlink::read_notices(const Fd& socket, u32 index) {
  bool was_down = false;
  // Each notice comes alone, and its beginning is enough.
  struct {
    nlmsghdr header;
    ifinfomsg link;
  } notice{};
  while (recv(socket.get(), &notice, sizeof notice, 0) >= 0 || errno == ENOBUFS) {
    was_down |= notice.header.nlmsg_type == RTM_NEWLINK &&
                std::cmp_equal(notice.link.ifi_index, index) &&
                (notice.link.ifi_flags & IFF_UP) == 0;
  }
  return was_down;
}

Result<> RouteNetlink::ask(nlmsghdr& request, std::string_view purpose, Reader read) {
  const auto pass_on = [](const nlmsghdr* answer, void* reader) -> int {
    (*static_cast<Reader*>(reader))(*answer);
    return MNL_CB_OK;
  };
  request.nlmsg_seq = ++sequence_;
  int progress = send(socket_.get(), &request, request.nlmsg_len, 0) < 0 ? MNL_CB_ERROR : MNL_CB_OK;
  alignas(nlmsghdr) std::array<u8, 32'768> answers;
  while (progress == MNL_CB_OK) {
    const ssize_t length = recv(socket_.get(), answers.data(), answers.size(), 0);
    progress = length < 0 ? MNL_CB_ERROR
                          : mnl_cb_run(answers.data(), length, sequence_, 0, pass_on, &read);
  }
  if (progress != MNL_CB_ERROR) return {};
  const Failure failure = fail_errno("cannot {}", purpose);
  // The rest of a list that changed while it was read must not pass for the next answer.
  while (recv(socket_.get(), nullptr, 0, 0) >= 0) {
  }
  return failure;
}

Result<> RouteNetlink::bring_up(u32 index) {
  ifinfomsg link = about_link(index);
  link.ifi_flags = link.ifi_change = IFF_UP;
  NetlinkRequest request(RTM_SETLINK, 0, link);
  request.put(IFLA_OPERSTATE, bytes_of(kOperationallyUp));
  return ask(request.header(), "bring an interface up");
}

Result<> RouteNetlink::stop_arp(u32 index) {
  ifinfomsg link = about_link(index);
  link.ifi_flags = link.ifi_change = IFF_NOARP;
  return ask(NetlinkRequest(RTM_SETLINK, 0, link).header(), "turn an interface's ARP off");
}

Result<> RouteNetlink::set_mtu(u32 index, u32 bytes) {
  NetlinkRequest request(RTM_SETLINK, 0, about_link(index));
  request.put(IFLA_MTU, bytes_of(bytes));
  return ask(request.header(), "set an interface's MTU");
}

Result<> RouteNetlink::add_address(u32 index, const InterfaceAddress& address) {
  NetlinkRequest request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE,
                         ifaddrmsg{static_cast<u8>(address.address.family), address.prefix_length,
                                   IFA_F_NODAD, RT_SCOPE_UNIVERSE, index});
  request.put(IFA_LOCAL, address.address.ip_bytes());
  if (const auto broadcast = address.broadcast()) request.put(IFA_BROADCAST, broadcast->ip_bytes());
  return ask(request.header(), "give an interface the address " + address.address.to_string());
}

Result<> RouteNetlink::add_route(u32 index, const IpRoute& route) {
  NetlinkRequest request(
      RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE,
      rtmsg{.rtm_family = static_cast<u8>(route.network.address.family),
            .rtm_dst_len = route.network.prefix_length,
            .rtm_table = RT_TABLE_MAIN,
            .rtm_protocol = RTPROT_STATIC,
            .rtm_scope = route.gateway ? u8{RT_SCOPE_UNIVERSE} : u8{RT_SCOPE_LINK},
            .rtm_type = RTN_UNICAST});
  request.put(RTA_DST, route.network.address.ip_bytes());
  request.put(RTA_OIF, bytes_of(index));
  request.put(RTA_PRIORITY, bytes_of(kRouteMetric));
  if (route.gateway) request.put(RTA_GATEWAY, route.gateway->ip_bytes());
  return ask(request.header(), "add a route");
}

Result<RouteNetlink::LinkState> RouteNetlink::link_state(u32 index) {
  LinkState state;
  const auto note = [&state](const nlmsghdr& link) {
    const ConstBytes name = attribute_in<ifinfomsg>(link, IFLA_IFNAME);
    state = {(body_of<ifinfomsg>(link).ifi_flags & IFF_UP) != 0,
             from_bytes<u32>(attribute_in<ifinfomsg>(link, IFLA_MTU)),
             std::string(name.begin(), std::ranges::find(name, 0)),
             from_bytes<ib::Mac>(attribute_in<ifinfomsg>(link, IFLA_ADDRESS))};
  };
  TRY(ask(NetlinkRequest(RTM_GETLINK, 0, about_link(index)).header(), "find an interface", note));
  return state;
}

Result<std::vector<InterfaceAddress>> RouteNetlink::addresses(u32 index) {
  std::vector<InterfaceAddress> found;
  const auto note = [&](const nlmsghdr& entry) {
    // Where an entry has both, IFA_ADDRESS may be a peer's.
    auto address = address_in<ifaddrmsg>(entry, IFA_LOCAL);
    if (!address) address = address_in<ifaddrmsg>(entry, IFA_ADDRESS);
    const auto body = body_of<ifaddrmsg>(entry);
    if (address && body.ifa_index == index) found.push_back({*address, body.ifa_prefixlen});
  };
  TRY(ask(NetlinkRequest(RTM_GETADDR, NLM_F_DUMP, ifaddrmsg{}).header(), "list addresses", note));
  return found;
}

RouteNetlink::Route RouteNetlink::route(const Question& question) {
  const u8 bits = question.to.ip_bytes().size() * 8;
  NetlinkRequest request(RTM_GETROUTE, 0,
                         rtmsg{.rtm_family = static_cast<u8>(question.to.family),
                               .rtm_dst_len = bits,
                               .rtm_src_len = question.from ? bits : u8{0}});
  request.put(RTA_DST, question.to.ip_bytes());
  if (question.from) request.put(RTA_SRC, question.from->ip_bytes());
  request.put(RTA_IIF, bytes_of(question.entry));
  request.put(RTA_OIF, bytes_of(question.exit));
  Route found;
  (void)ask(request.header(), "find a route", [&found](const nlmsghdr& route) {
    found = {from_bytes<u32>(attribute_in<rtmsg>(route, RTA_OIF)), gateway_in(route),
             address_in<rtmsg>(route, RTA_PREFSRC), body_of<rtmsg>(route).rtm_type == RTN_LOCAL};
  });
  return found;
}

}  // namespace uhca::daemon
