#include "daemon/status/status_session.h"

#include <algorithm>
#include <ctime>

#include "daemon/status/nodes.h"
#include "daemon/status/objects.h"

namespace uhca::daemon {
namespace {

constexpr size_t kPortsPerPage = 256;
constexpr int kObjectsPerPage = 128;  // each takes a firmware command

std::string iso_time(std::chrono::system_clock::time_point time) {
  const auto since_epoch = time.time_since_epoch() / std::chrono::milliseconds(1);
  const time_t seconds = since_epoch / 1000;
  tm utc{};
  std::array<char, 32> text{};
  strftime(text.data(), text.size(), "%FT%T", gmtime_r(&seconds, &utc));
  return fmt::format("{}.{:03}Z", text.data(), since_epoch % 1000);
}

status::Report summary_page(Daemon& daemon) {
  status::Report page{.version = UHCA_VERSION,
                      .daemon_pid = getpid(),
                      .software = daemon.fabric().has_value(),
                      .subnet_manager = status::find_subnet_manager(daemon)};
  for (const Explanation& each : daemon.explanations().recent()) {
    page.explanations.push_back({iso_time(each.time), each.node,
                                 each.client != 0 ? std::optional(each.client) : std::nullopt,
                                 each.cause});
  }
  return page;
}

void send_page(Request& request, const status::Report& page) { request.append(pack_report(page)); }

class StatusSession final : public Session {
 public:
  explicit StatusSession(Daemon& daemon) : daemon_(daemon) {
    for (const VerbsSession* session : daemon.server().sessions<VerbsSession>()) {
      clients_.push_back({session, session->client()});
    }
  }

  Result<> handle(Request& request) override {
    if (request.op() != ipc::Op::kStatus) return Session::handle(request);
    if (next_node_ < status::count_nodes(daemon_)) {
      send_page(request, page_of_nodes());
    } else if (const VerbsSession* session = current_client()) {
      send_page(request, page_of_objects(*session));
    }
    return {};
  }

 private:
  struct Known {
    const VerbsSession* session;  // may have gone since
    pid_t pid;
  };

  status::Report page_of_nodes() {
    status::Report page;
    const u32 count = status::count_nodes(daemon_);
    for (size_t ports = 0; ports < kPortsPerPage && next_node_ < count; ++next_node_) {
      ports += page.nodes.emplace_back(status::describe_node(daemon_, next_node_)).ports.size();
    }
    return page;
  }

  void next_client() {
    ++client_;
    last_object_.reset();
  }

  const VerbsSession* current_client() {
    const auto present = daemon_.server().sessions<VerbsSession>();
    for (; client_ < clients_.size(); next_client()) {
      const auto [session, pid] = clients_[client_];
      if (std::ranges::count(present, session) != 0 && session->client() == pid) return session;
    }
    return nullptr;
  }

  u32 node_of(const device::Hca& hca) const {
    for (const auto& [index, node] : daemon_.nodes_up()) {
      if (std::ranges::count(node->hcas(), &hca, &std::unique_ptr<device::Hca>::get) != 0)
        return index;
    }
    std::unreachable();
  }

  status::Report page_of_objects(const VerbsSession& session) {
    status::Client client = last_object_ ? status::Client{} : status::describe_client(session);
    client.id = client_;
    client.node = node_of(session.hca());
    const device::Holdings& held = session.holdings();
    auto next = last_object_ ? held.upper_bound(*last_object_) : held.begin();
    for (int count = 0; count < kObjectsPerPage && next != held.end(); ++count, ++next) {
      // A device that has failed answers no query, and its own entry says so.
      (void)status::describe_object(session.hca().registry(), next->first, client);
      last_object_ = next->first;
    }
    if (next == held.end()) next_client();
    status::Report page;
    page.clients.push_back(std::move(client));
    return page;
  }

  Daemon& daemon_;
  u32 next_node_ = 0;
  std::vector<Known> clients_;
  u32 client_ = 0;
  std::optional<device::ObjectKey> last_object_;  // of that client's that has been sent
};

}  // namespace

Result<> open_status(Daemon& daemon, Request& request) {
  status::collect_traffic(daemon);
  send_page(request, summary_page(daemon));
  request.connection().adopt(std::make_unique<StatusSession>(daemon));
  return {};
}

}  // namespace uhca::daemon
