// The names by which a software fabric's hosts know themselves and each other under --netns.
#pragma once

#include "daemon/ip/address_book.h"

namespace uhca::daemon {

// Gives each host a name that is valid and unique, in the order of the hosts. It is the first word
// of the node's name, as "node7" is of "node7 mlx5_0". If that will not do it is the whole name
// with dashes, and if that will not either, "host-" and the host's number.
std::vector<std::string> choose_host_names(std::span<const software::Host> hosts);

// Gives the lines of /etc/hosts. A host's name stands for ib0, and NAME-ib1 for ib1.
std::string hosts_file(const AddressBook& addresses, std::span<const std::string> names);

}  // namespace uhca::daemon
