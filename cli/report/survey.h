#pragma once

#include "cli/report/fetch.h"

namespace uhca::cli {

// Marks the nodes that the names or patterns stand for. Each name must match.
Result<std::vector<bool>> match_nodes(const status::Report& report,
                                      const std::vector<std::string>& names);

// Keeps the chosen nodes, with their problems, clients and explanations. After them come the nodes
// that any of this refers to, with no ports or devices, so that every index still leads to a node.
void keep_only(status::Report& report, const std::vector<bool>& chosen);

// Fetches the report and finds its problems. If there are names, it keeps only those nodes.
Result<status::Report> survey(const FabricHandle& fabric, const std::vector<std::string>& names,
                              Detail detail);

}  // namespace uhca::cli
