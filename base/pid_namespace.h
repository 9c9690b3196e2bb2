// The processes of a software fabric reach each other's memory by pid, so they must share a PID
// namespace. Two processes do if each can see the other: SO_PEERCRED gives 0 for one that is
// unseen.
#pragma once

#include "base/result.h"

namespace uhca {

inline Failure fail_for_pid_namespace() {
  return fail(EPERM,
              "this process is in another PID namespace than the daemon, and a software card "
              "reaches memory by pid: start the fabric in the same container, or share its "
              "namespace, as `docker run --pid=container:NAME` does");
}

}  // namespace uhca
