// What has happened between two reports. The members' names are the JSON of `status --watch`.
#pragma once

#include "ipc/status.h"

namespace uhca::cli {

struct PortActivity {
  std::string node;
  std::string guid;
  u32 port = 0;
  u64 sent_bytes_per_second = 0;
  u64 received_bytes_per_second = 0;
  u64 sent_packets_per_second = 0;
  u64 received_packets_per_second = 0;
  status::Counts new_errors;
  UHCA_FIELDS(node, guid, port, sent_bytes_per_second, received_bytes_per_second,
              sent_packets_per_second, received_packets_per_second, new_errors)
};

struct Remark {
  std::string kind;
  std::string text;
  UHCA_FIELDS(kind, text)
};

struct Changes {
  std::string time;
  double seconds = 0;
  std::vector<Remark> problems;  // These are all that there are now.
  std::vector<Remark> events;
  std::vector<PortActivity> ports;  // These have had traffic or errors. The busiest is the first.
  UHCA_FIELDS(time, seconds, problems, events, ports)
};

// Both reports have their problems, and the same selected nodes at the same places. The caller sets
// the time.
Changes compare_reports(const status::Report& before, const status::Report& now, double seconds);

}  // namespace uhca::cli
