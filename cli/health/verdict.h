// What `uhca health` says of a survey. The members' names are the JSON fields of docs/health.md.
#pragma once

#include "ipc/fields.h"
#include "mad/sweep/survey.h"

namespace uhca::cli {

struct Verdict {
  struct Sensor {
    std::string name;
    double celsius = 0;
    std::optional<double> limit;
    bool hot = false;
    UHCA_FIELDS(name, celsius, limit, hot)
  };

  struct Fan {
    std::string name;
    u32 rpm = 0;
    bool failed = false;
    UHCA_FIELDS(name, rpm, failed)
  };

  struct Supply {
    std::string name;
    std::string state;
    std::optional<u32> watts;
    UHCA_FIELDS(name, state, watts)
  };

  struct Node {
    std::string description;
    std::string kind;
    std::string guid;
    u32 lid = 0;
    std::string route;
    std::optional<std::string> source;
    std::vector<Sensor> sensors;
    std::vector<Fan> fans;
    std::vector<Supply> power_supplies;
    std::optional<bool> led;
    std::optional<std::string> firmware;
    std::optional<u32> uptime_seconds;
    UHCA_FIELDS(description, kind, guid, lid, route, source, sensors, fans, power_supplies, led,
                firmware, uptime_seconds)
  };

  struct Problem {
    std::string kind;
    std::string text;
    u32 node = 0;  // It is an index into `nodes`.
    std::vector<u8> ports;
    UHCA_FIELDS(kind, text, node, ports)
  };

  bool healthy = true;
  std::vector<Problem> problems;  // The worst comes first.
  std::vector<Node> nodes;        // The first is the local one.
  u64 requests = 0;
  UHCA_FIELDS(healthy, problems, nodes, requests)
};

Verdict judge(const mad::health::Survey& survey);

// With `all`, a table has every node's readings.
std::string render_verdict(const Verdict& verdict, bool all);

}  // namespace uhca::cli
