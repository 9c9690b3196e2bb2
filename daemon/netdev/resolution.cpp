// An interface asks for its neighbours' addresses here, and answers for its own.
#include "daemon/netdev/icmp.h"
#include "daemon/netdev/interface.h"

namespace uhca::daemon::netdev {
namespace {

// Under a new subnet manager our neighbours are joining their groups too, so we announce ourselves
// again.
constexpr Duration kSecondAnnouncement = 1s;

struct Search {
  ObserverToken observer;
  EventLoop::Handle ending;
};

}  // namespace

Failure Interface::unanswered(const SocketAddress& address) {
  return fail(EHOSTUNREACH, "no host has the address {}: {} got no answer", address.to_string(),
              address.family == AF_INET ? "ARP" : "neighbour discovery");
}

Result<> Interface::prepare_to_ask(const SocketAddress& address) {
  TRY(start());
  if (link_->state() != Link::State::kDown) return {};
  return fail(EHOSTUNREACH, "cannot ask for {}, since {} is down: {}", address.to_string(),
              is_ethernet() ? "the port" : "IPoIB", link_->why_down());
}

Result<ObserverToken> Interface::resolve(const SocketAddress& address, Duration patience,
                                         Found done) {
  TRY(prepare_to_ask(address));
  auto search = std::make_shared<Search>();
  // The call comes from the loop, so `done` may do anything.
  const auto end = [this, self = search.get(), done = std::move(done)](
                       Duration delay, const Result<HardwareAddress>& outcome) {
    self->ending = loop_.after(delay, [self, done, outcome] {
      self->observer.reset();
      done(outcome);
    });
  };
  const SocketAddress wanted = address.host();
  if (const auto known = neighbours_.find(wanted)) {
    end({}, *known);
    return search;
  }
  end(patience, unanswered(wanted));
  search->observer = searches_.add(
      [wanted, end](const SocketAddress& subject, const Result<HardwareAddress>& outcome) {
        if (subject == wanted || subject.family == AF_UNSPEC) end({}, outcome);
      });
  return search;
}

void Interface::ask_for(const SocketAddress& address) {
  if (link_->state() != Link::State::kUp) return;
  surroundings_.wake_owner_of(address);
  const auto near = address_near(address);
  const auto any = std::ranges::find(addresses_, address.family,
                                     [](const auto& own) { return own.address.family; });
  if (!near && any == addresses_.end()) return;
  say({.is_question = true, .sender = near ? near->address : any->address, .target = address});
  link_->flush();
}

void Interface::settle(const SocketAddress& address, const std::optional<HardwareAddress>& link) {
  searches_.notify(address, link ? Result<HardwareAddress>(*link) : unanswered(address));
  if (link) return outbox_->retry();
  for (const std::vector<u8>& bytes : outbox_->take_back(address)) {
    if (const auto packet = IpPacket::parse(bytes); packet && tun_ != nullptr)
      report_unreachable(*packet);
  }
}

// As under Linux, the report is from our address that faces the sender. Where the daemon may not
// send that, it seems to come from the absent host.
void Interface::report_unreachable(const IpPacket& packet) {
  const auto own = tun_->source_for(packet.source());
  auto report = own ? host_unreachable(packet, *own) : std::nullopt;
  if (report && tun_->send_as_host(packet.source(), *report)) return;
  report = host_unreachable(packet, packet.destination());
  if (report) tun_->write({}, std::array{ConstBytes(*report)});
}

void Interface::hear(const Discovery& message, const Frame& frame) {
  const std::optional<HardwareAddress>& link = message.sender_link;
  if ((link && is_group(*link)) || message.sender.is_multicast()) return;
  if (has_address(message.sender)) {
    const Lid* lid = std::get_if<Lid>(&frame.sender);
    return link_->complain(fmt::format("{} has our address {} too",
                                       lid != nullptr
                                           ? fmt::format("LID {}", raw(*lid))
                                           : ib::to_string(std::get<ib::Mac>(frame.sender)),
                                       message.sender.to_string()));
  }
  const bool for_us = has_address(message.target);
  // The question will be repeated, and the asker's packets wait meanwhile.
  if (for_us && tun_ != nullptr && tun_->is_settling(message.target)) return;
  if (link) link_->heard_from(*link, frame);
  if (link && !message.sender.is_unspecified()) neighbours_.learn(message.sender, *link, for_us);
  if (!message.is_question) return;
  if (!for_us) return surroundings_.wake_owner_of(message.target);

  Discovery answer{.sender = message.target, .target = message.sender};
  if (link) {
    answer.target_link = *link;
    say(answer, *link);
  } else {
    message.sender.is_unspecified() ? say(answer) : say(answer, message.sender);
  }
}

// Our neighbours learn from this that we may have another LID, or another QP.
void Interface::announce() {
  const auto tell_all = [this] {
    for (const auto& [address, prefix_length] : addresses_) {
      const bool is_arp = address.family == AF_INET;
      say({.is_question = is_arp,
           .sender = address,
           .target = is_arp ? address : SocketAddress{.family = AF_INET6}});
    }
    link_->flush();
  };
  tell_all();
  announcing_ = loop_.after(kSecondAnnouncement, tell_all);
}

// With no recipient, the message goes to all whom it may concern.
void Interface::say(Discovery message, std::optional<Outbox::Recipient> to) {
  message.sender_link = link_->address();
  if (!to && message.sender.family == AF_INET) to = link_->broadcast();
  if (!to)
    to = link_->group(message.is_question ? solicited_node_group(message.target)
                                          : all_nodes_group());
  outbox_->send(*to, message.ether_type(), message.encode(layer()));
}

}  // namespace uhca::daemon::netdev
