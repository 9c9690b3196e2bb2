// What the command line and the daemon share in starting and ending processes.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/event_loop.h"
#include "base/fd.h"

namespace uhca {

struct Pipe {
  static Result<Pipe> create();  // both ends close on exec

  Fd reader;
  Fd writer;
};

// fork, for a child that must not outlive this process even if it is killed.
Result<pid_t> fork_dependent();

// Replaces this process, searching PATH. Returns the reason if it cannot.
Error execute(const std::vector<std::string>& arguments);

// Waits for a child, and kills it once `patience` has run out. Returns waitpid's status.
int reap(pid_t child, Duration patience);

// "exited with status 1", "was killed by SIGSEGV"
std::string describe_exit(int status);

}  // namespace uhca
