#include "daemon/status/status_session.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "daemon/status/describe.h"

namespace uhca::daemon {
namespace {

constexpr size_t kPortsPerPage = 256;
constexpr int kObjectsPerPage = 128;  // Each object costs a firmware command.

std::string iso_time(std::chrono::system_clock::time_point time) {
  const auto milliseconds = time.time_since_epoch() / 1ms;
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(milliseconds / 1000), milliseconds % 1000);
}

status::Report summary_page(Fabric& fabric) {
  status::Report page{.version = UHCA_VERSION,
                      .daemon_pid = getpid(),
                      .software = fabric.backend().has_value(),
                      .subnet_manager = {"none"},
                      .subnet_managers = status::find_subnet_managers(fabric),
                      .link_layer = fabric.is_ethernet() ? "ethernet" : "infiniband"};
  if (!page.subnet_managers.empty()) page.subnet_manager = page.subnet_managers.front();
  for (const Explanation& each : fabric.explanations().recent()) {
    page.explanations.push_back({iso_time(each.time), each.node,
                                 each.client != 0 ? std::optional(each.client) : std::nullopt,
                                 each.cause});
  }
  return page;
}

void send_page(Request& request, const status::Report& page) {
  request.append(ipc::text_bytes(pack_report(page)));
}

class StatusSession final : public Session {
 public:
  explicit StatusSession(Fabric& fabric) : fabric_(fabric) {
    if (const auto backend = fabric.backend()) node_count_ = (*backend)->node_count();
    for (const VerbsSession* session : fabric.server().sessions<VerbsSession>()) {
      clients_.push_back({session, session->client()});
    }
  }

  Result<> handle(Request& request) override {
    if (request.op() != ipc::Op::kStatus) return Session::handle(request);
    if (next_node_ < node_count_) {
      send_page(request, page_of_nodes());
    } else if (const VerbsSession* session = current_client()) {
      send_page(request, page_of_objects(*session));
    }
    return {};
  }

 private:
  struct Known {
    const VerbsSession* session;  // The client may have closed it since.
    pid_t pid;
  };

  status::Report page_of_nodes() {
    status::Report page;
    for (size_t ports = 0; ports < kPortsPerPage && next_node_ < node_count_; ++next_node_) {
      ports += page.nodes.emplace_back(status::describe_node(fabric_, next_node_)).ports.size();
    }
    return page;
  }

  void next_client() {
    ++client_;
    last_object_.reset();
  }

  const VerbsSession* current_client() {
    const auto present = fabric_.server().sessions<VerbsSession>();
    for (; client_ < clients_.size(); next_client()) {
      const auto [session, pid] = clients_[client_];
      if (std::ranges::count(present, session) != 0 && session->client() == pid) return session;
    }
    return nullptr;
  }

  u32 node_of(const device::Hca& hca) const {
    for (const auto& [index, node] : fabric_.nodes_up()) {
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

  Fabric& fabric_;
  u32 node_count_ = 1;
  u32 next_node_ = 0;
  std::vector<Known> clients_;
  u32 client_ = 0;
  std::optional<device::ObjectKey> last_object_;  // The last page of that client ended here.
};

}  // namespace

Result<> open_status(Fabric& fabric, Request& request) {
  if (const auto backend = fabric.backend()) (*backend)->collect_traffic();
  send_page(request, summary_page(fabric));
  request.connection().adopt(std::make_unique<StatusSession>(fabric));
  return {};
}

}  // namespace uhca::daemon
