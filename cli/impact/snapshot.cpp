#include "cli/impact/snapshot.h"

#include <set>

#include "base/event_loop.h"
#include "cli/report/fetch.h"
#include "cli/report/table.h"

namespace uhca::impact {
namespace {

constexpr std::chrono::seconds kSettlingPatience = 30s;

Result<Tables> read_tables(const cli::FabricHandle& fabric, size_t node_count) {
  ipc::Channel channel = TRY(fabric.connect());
  Tables tables;
  while (tables.size() < node_count) {
    const ipc::Answer page =
        TRY(channel.call(ipc::Op::kReadTables, bytes_of(static_cast<u32>(tables.size()))));
    ConstBytes rest = page.body;
    do {
      const size_t size = from_bytes<u32>(rest);
      if (rest.size() < sizeof(u32) + size) return fail(EBADMSG, "the daemon's reply is too short");
      tables.push_back(copy_of(rest.subspan(sizeof(u32), size)));
      rest = rest.subspan(sizeof(u32) + size);
    } while (!rest.empty());
  }
  return tables;
}

Result<Snapshot> read_once(const cli::FabricHandle& fabric) {
  status::Report report = TRY(cli::fetch_report(fabric, cli::Detail::kWithoutClients));
  if (!report.software) {
    return fail(
        EOPNOTSUPP,
        "impact reads the tables of software switches, and this daemon drives real cards: "
        "clone the fabric with `uhca up --topology FILE`, from the output of ibnetdiscover");
  }
  if (report.is_ethernet()) {
    return fail(EOPNOTSUPP,
                "impact reads the routes that a subnet manager wrote, and this fabric is Ethernet: "
                "try a failure with `uhca link down`, and see `uhca status`");
  }
  const auto remote = std::ranges::find_if(report.nodes, &status::Node::elsewhere);
  if (remote != report.nodes.end()) {
    return fail(EOPNOTSUPP,
                "impact needs the whole fabric, and {} runs on another machine: start the same "
                "topology without --local",
                cli::printable(remote->name, 64));
  }
  Tables tables = TRY(read_tables(fabric, report.nodes.size()));
  return Snapshot{std::move(report), std::move(tables)};
}

// Counters move all the time, and do not matter here.
bool routes_alike(const Snapshot& first, const Snapshot& second) {
  const auto essence = [](const status::Port& port) {
    const status::Peer peer = port.peer.value_or(status::Peer{});
    return std::tuple(std::string_view(port.state), port.lid, port.lmc, peer.node, peer.port);
  };
  const auto nodes_alike = [&](const status::Node& one, const status::Node& other) {
    return std::ranges::equal(one.ports, other.ports, {}, essence, essence);
  };
  return first.tables == second.tables &&
         std::ranges::equal(first.report.nodes, second.report.nodes, nodes_alike);
}

}  // namespace

Result<Snapshot> take_snapshot(const cli::FabricHandle& fabric) {
  Snapshot last = TRY(read_once(fabric));
  for (const auto deadline = Clock::now() + kSettlingPatience; Clock::now() < deadline;) {
    Snapshot next = TRY(read_once(fabric));
    if (routes_alike(last, next)) return next;
    last = std::move(next);
  }
  return fail(EAGAIN,
              "links or routes have kept changing for {} s: try again when the subnet manager has "
              "finished its sweep",
              kSettlingPatience.count());
}

Result<std::vector<ipc::Part>> find_parts(const cli::FabricHandle& fabric,
                                          const status::Report& report,
                                          std::span<const std::string> names) {
  std::string request;
  for (const std::string& name : names) request += name + '\0';
  const auto answer =
      TRY(TRY(fabric.connect()).call(ipc::Op::kFindParts, ipc::text_bytes(request)));
  if (answer.body.size() != names.size() * sizeof(ipc::Part)) {
    return fail(EBADMSG, "the daemon's reply has the wrong length");
  }
  std::vector<ipc::Part> parts;
  std::set<std::pair<u32, u32>> seen;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto part = from_bytes<ipc::Part>(std::span(answer.body).subspan(i * sizeof(ipc::Part)));
    if (!seen.emplace(part.node, part.port).second) continue;
    if (part.port != 0) {
      const auto& peer = report.nodes.at(part.node).ports.at(part.port - 1).peer;
      if (!peer) return fail(ENOLINK, "{} has no cable", cli::printable(names[i], 512));
      seen.emplace(peer->node, peer->port);
    }
    parts.push_back(part);
  }
  return parts;
}

}  // namespace uhca::impact
