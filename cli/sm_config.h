// --sm-config gives a site's opensm.conf to the OpenSM that uhca starts.
#pragma once

#include "daemon/fabric/options.h"

namespace uhca::cli {

struct SmConfigUse {
  bool keeps_lids = false;
  bool real_cards = false;
  software::Explain warn;
};

// Returns the file's settings, one on each line. It leaves out those that would take OpenSM out of
// the daemon's care, and gives the whole path of each file that OpenSM is to read.
Result<std::string> read_sm_config(const std::string& file, const SmConfigUse& use);

// OpenSM takes another routing engine, with no word but in its log, if the first that the settings
// name is unknown or does not suit the fabric. This says so if it has.
std::optional<std::string> find_routing_fallback(const std::string& settings,
                                                 const std::string& log_file);

// With no_fallback it takes no other, and the ports stay down. This fails if it has come to that.
Result<> check_routed(const std::string& log_file);

}  // namespace uhca::cli
