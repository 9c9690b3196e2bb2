// A client's objects, as firmware reports them.
#pragma once

#include "daemon/status/report.h"
#include "daemon/uverbs/verbs_session.h"

namespace uhca::status {

// Everything but the lists of objects.
Client describe_client(const daemon::VerbsSession& session);

// Adds the object to its list in `client`, if its kind has one.
Result<> describe_object(device::Registry& registry, device::ObjectKey key, Client& client);

}  // namespace uhca::status
