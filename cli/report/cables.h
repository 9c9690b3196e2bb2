// The cables of a report, each once.
#pragma once

#include "ipc/status.h"

namespace uhca::cli {

inline const status::Port& port_at(const status::Report& report, status::Peer place) {
  return report.nodes.at(place.node).ports.at(place.port - 1);
}

struct Link {
  // The first end is on this machine. A real card's port, whose peer is not known, is the only end.
  std::vector<status::Peer> ends;
  const status::Port* port;  // This is the first end's.
};

std::vector<Link> list_links(const status::Report& report);

// "host0:1 - leaf0:1"
std::string link_name(const status::Report& report, const Link& link);

// Takes "4xEDR", or a real card's "100 Gb/sec (4X EDR)", and gives the number that sysfs has.
double gigabits_of(std::string_view rate);

// Returns, for each link that was built slower than its like, the rate that they have.
std::map<const Link*, std::string> find_slower_than_like(const status::Report& report,
                                                         const std::vector<Link>& links);

}  // namespace uhca::cli
