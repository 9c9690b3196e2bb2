#include "cli/report/fetch.h"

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

}  // namespace

Result<status::Report> fetch_report(const FabricHandle& fabric, Detail detail) {
  ipc::Channel channel = TRY(fabric.connect());
  ipc::Answer page = TRY(channel.call(ipc::Op::kStatus));
  status::Report whole = TRY(status::unpack_report(page.text()));
  whole.directory = fabric.directory();
  for (;;) {
    page = TRY(channel.call(ipc::Op::kStatus));
    if (page.body.empty()) return whole;
    status::Report part = TRY(status::unpack_report(page.text()));
    if (detail == Detail::kWithoutClients && !part.clients.empty()) return whole;
    add_page(whole, std::move(part));
  }
}

}  // namespace uhca::cli
