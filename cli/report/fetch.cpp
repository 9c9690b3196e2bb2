#include "cli/report/fetch.h"

#include <unordered_map>

namespace uhca::cli {
namespace {

template <class T>
void move_to_end(std::vector<T>& list, std::vector<T>& more) {
  for (T& each : more) list.push_back(std::move(each));
}

void add_page(status::Report& whole, status::Report page) {
  move_to_end(whole.nodes, page.nodes);
  for (status::Client& part : page.clients) {
    if (whole.clients.empty() || whole.clients.back().id != part.id) {
      whole.clients.push_back(std::move(part));
      continue;
    }
    status::Client& client = whole.clients.back();
    move_to_end(client.qps, part.qps);
    move_to_end(client.cqs, part.cqs);
    move_to_end(client.srqs, part.srqs);
    move_to_end(client.mrs, part.mrs);
  }
}

// The user can give such a name back to any command. Unmanaged switches often all have one name.
void name_uniquely(std::vector<status::Node>& nodes) {
  std::unordered_map<std::string_view, u32> namesakes;
  for (const status::Node& node : nodes) ++namesakes[node.name];
  for (status::Node& node : nodes)
    node.unique_name = !node.name.empty() && namesakes[node.name] == 1 ? node.name : node.guid;
}

}  // namespace

Result<status::Report> fetch_report(const FabricHandle& fabric, Detail detail) {
  ipc::Channel channel = TRY(fabric.connect());
  ipc::Answer page = TRY(channel.call(ipc::Op::kStatus));
  status::Report whole = TRY(status::unpack_report(page.text()));
  whole.directory = fabric.directory();
  for (;;) {
    page = TRY(channel.call(ipc::Op::kStatus));
    if (page.body.empty()) break;
    status::Report part = TRY(status::unpack_report(page.text()));
    if (detail == Detail::kWithoutClients && !part.clients.empty()) break;
    add_page(whole, std::move(part));
  }
  name_uniquely(whole.nodes);
  return whole;
}

}  // namespace uhca::cli
