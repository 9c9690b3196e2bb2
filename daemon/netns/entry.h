// How `uhca run` moves into a host's namespaces, and what it finds in /etc there.
#pragma once

#include "daemon/netns/namespaces.h"

namespace uhca::daemon {

// Writes into the runtime directory the files that stand in for the resolver's own. `hosts` has the
// fabric's lines of /etc/hosts, which come before the machine's.
Result<> write_resolver_files(const std::string& runtime_directory, std::string_view hosts);

// Moves this process, which must have one thread, onto a host. It gets a mount namespace of its own
// too, which differs from the one before only in the resolver's files and /sys/class/net.
Result<> enter(const HostNamespaces& host, const std::string& runtime_directory);

}  // namespace uhca::daemon
