#include "shim/sockets/netlink.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include "shim/device_file.h"
#include "shim/sockets/interface.h"

namespace uhca::shim {
namespace {

constexpr DeviceFile kRouteNetlink{};

// Builds netlink messages back to back.
class Messages {
 public:
  template <class Body>
  void begin(const nlmsghdr& header, const Body& body) {
    current_ = size_;
    append(bytes_of(header));
    append(bytes_of(body));
  }

  void attribute(u16 type, ConstBytes value) {
    append(bytes_of(rtattr{static_cast<u16>(RTA_LENGTH(value.size())), type}));
    append(value);
  }

  ConstBytes bytes() const { return {bytes_.data(), size_}; }

 private:
  void append(ConstBytes part) {
    std::ranges::copy(part, &bytes_[size_]);
    size_ += NLMSG_ALIGN(part.size());
    const u32 length = size_ - current_;
    std::memcpy(&bytes_[current_], &length, sizeof length);
  }

  std::array<u8, 320> bytes_{};
  size_t size_ = 0;
  size_t current_ = 0;
};

// A request that awaits our part of its answer. The thread that asks is the one that reads.
struct Pending {
  int fd = -1;
  nlmsghdr request{};
  u8 family = AF_UNSPEC;
  const Interface* only = nullptr;  // If the request is about one of ours, the kernel is not asked.
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Pending pending;

bool is_dump(const nlmsghdr& request) { return (request.nlmsg_flags & NLM_F_DUMP) != 0; }

ConstBytes terminated_name(const Interface& interface) {
  return {reinterpret_cast<const u8*>(interface.name()), std::strlen(interface.name()) + 1};
}

const Interface* interface_named_in(ConstBytes attributes) {
  for (rtattr attribute; attributes.size() >= sizeof attribute;) {
    std::memcpy(&attribute, attributes.data(), sizeof attribute);
    if (attribute.rta_len < sizeof attribute || attribute.rta_len > attributes.size()) break;
    if (attribute.rta_type == IFLA_IFNAME) {
      const ConstBytes name = attributes.first(attribute.rta_len).subspan(sizeof attribute);
      for (const Interface& interface : interfaces()) {
        if (std::ranges::equal(name, terminated_name(interface))) return &interface;
      }
    }
    attributes =
        attributes.subspan(std::min<size_t>(RTA_ALIGN(attribute.rta_len), attributes.size()));
  }
  return nullptr;
}

void put_link(Messages& messages, nlmsghdr header, const Interface& interface) {
  header.nlmsg_type = RTM_NEWLINK;
  messages.begin(header, ifinfomsg{.ifi_type = interface.hardware_type(),
                                   .ifi_index = static_cast<int>(interface.index()),
                                   .ifi_flags = interface.flags | IFF_LOWER_UP});
  messages.attribute(IFLA_IFNAME, terminated_name(interface));
  messages.attribute(IFLA_MTU, bytes_of(interface.mtu));
  messages.attribute(IFLA_TXQLEN, bytes_of(u32{256}));
  messages.attribute(IFLA_OPERSTATE, bytes_of(u8{IF_OPER_UP}));
  messages.attribute(IFLA_ADDRESS, interface.hardware_address());
}

void put_addresses(Messages& messages, nlmsghdr header, const Interface& interface, u8 family) {
  header.nlmsg_type = RTM_NEWADDR;
  if (family == AF_UNSPEC || family == AF_INET) {
    messages.begin(header, ifaddrmsg{AF_INET, ipc::kIpv4PrefixLength, IFA_F_PERMANENT,
                                     RT_SCOPE_UNIVERSE, interface.index()});
    messages.attribute(IFA_ADDRESS, bytes_of(interface.ipv4()));
    messages.attribute(IFA_LOCAL, bytes_of(interface.ipv4()));
    messages.attribute(IFA_BROADCAST, bytes_of(interface.broadcast()));
    messages.attribute(IFA_LABEL, terminated_name(interface));
  }
  if (family == AF_UNSPEC || family == AF_INET6) {
    messages.begin(header, ifaddrmsg{AF_INET6, ipc::kIpv6PrefixLength, IFA_F_PERMANENT,
                                     RT_SCOPE_UNIVERSE, interface.index()});
    messages.attribute(IFA_ADDRESS, interface.owner.ipv6());
  }
}

Messages answer_to(const Pending& asked) {
  sockaddr_nl own{};
  socklen_t length = sizeof own;
  getsockname(asked.fd, reinterpret_cast<sockaddr*>(&own), &length);
  nlmsghdr header{.nlmsg_flags = static_cast<u16>(is_dump(asked.request) ? NLM_F_MULTI : 0),
                  .nlmsg_seq = asked.request.nlmsg_seq,
                  .nlmsg_pid = own.nl_pid};
  Messages messages;
  for (const Interface& interface :
       asked.only != nullptr ? std::span(asked.only, 1) : interfaces()) {
    if (asked.request.nlmsg_type == RTM_GETLINK) {
      put_link(messages, header, interface);
    } else {
      put_addresses(messages, header, interface, asked.family);
    }
  }
  if (asked.only != nullptr && is_dump(asked.request)) {
    header.nlmsg_type = NLMSG_DONE;
    messages.begin(header, 0);
  } else if (asked.only != nullptr && (asked.request.nlmsg_flags & NLM_F_ACK) != 0) {
    header.nlmsg_type = NLMSG_ERROR;
    messages.begin(header, nlmsgerr{0, asked.request});
  }
  return messages;
}

}  // namespace

void watch_route_netlink(int fd) { track(fd, &kRouteNetlink); }

void put_netlink_address(u32 port_id, void* buffer, socklen_t room, socklen_t& length) {
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pid = port_id};
  std::memcpy(buffer, &address, std::min<size_t>(room, sizeof address));
  length = sizeof address;
}

bool intercept_netlink_request(int fd, ConstBytes request) {
  if (!is_open_on(fd, kRouteNetlink) || interfaces().empty()) return false;
  // The two kinds of request have their family and their interface's index in the same places.
  struct {
    nlmsghdr header;
    ifinfomsg body;
  } asked{};
  std::memcpy(&asked, request.data(), std::min(request.size(), sizeof asked));
  const u16 type = asked.header.nlmsg_type;
  const u8 family = asked.body.ifi_family;
  const bool dump = is_dump(asked.header);
  const Interface* by_index = interface_with_index(asked.body.ifi_index);

  pending = {};
  if (type == RTM_GETLINK && family != AF_BRIDGE) {
    const Interface* one = by_index;
    if (one == nullptr && request.size() > sizeof asked)
      one = interface_named_in(request.subspan(sizeof asked));
    if (dump || one != nullptr) pending = {fd, asked.header, family, dump ? nullptr : one};
  } else if (type == RTM_GETADDR && dump && (by_index != nullptr || asked.body.ifi_index == 0) &&
             (family == AF_UNSPEC || family == AF_INET || family == AF_INET6)) {
    pending = {fd, asked.header, family, by_index};
  }
  return pending.only != nullptr;
}

bool deliver_netlink_answer(int fd, msghdr& message, int flags, ssize_t& result) {
  if (!is_open_on(fd, kRouteNetlink) || pending.fd != fd) return false;
  const Messages answer = answer_to(pending);
  if ((flags & MSG_PEEK) == 0) pending = {};

  ConstBytes rest = answer.bytes();
  for (const iovec& part : std::span(message.msg_iov, message.msg_iovlen)) {
    const size_t size = std::min(part.iov_len, rest.size());
    std::copy_n(rest.begin(), size, static_cast<u8*>(part.iov_base));
    rest = rest.subspan(size);
  }
  if (message.msg_name != nullptr)
    put_netlink_address(0, message.msg_name, message.msg_namelen, message.msg_namelen);
  message.msg_controllen = 0;
  message.msg_flags = rest.empty() ? 0 : MSG_TRUNC;
  result = std::ssize(answer.bytes()) - ((flags & MSG_TRUNC) != 0 ? 0 : std::ssize(rest));
  return true;
}

}  // namespace uhca::shim
