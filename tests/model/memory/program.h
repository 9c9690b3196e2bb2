// What an ordinary program does beside RDMA: it starts threads and children.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "tests/support/mappings.h"
#include "tests/support/peer.h"

namespace uhca::test {

// The size of most regions here.
inline constexpr u64 kSpan = 16 * kPageSize;

// Starts a thread that sleeps until the process ends.
void start_idle_thread();

// When a program starts its threads, which decides whether its registered pages are shared.
enum class Threads { kNever, kBeforeRegistering, kAfterRegistering };
inline constexpr std::array kAllThreads{Threads::kNever, Threads::kBeforeRegistering,
                                        Threads::kAfterRegistering};
void PrintTo(Threads threads, std::ostream* out);

// Starts an idle thread if `now` is the moment that `wanted` names.
void reach(Threads now, Threads wanted);

// A thread that zeroes some words, and then adds one to each in turn, round after round.
class CountingThread {
 public:
  explicit CountingThread(std::vector<u64*> words);
  ~CountingThread() { stop(); }

  const std::vector<u64*>& words() const { return words_; }
  u64 stop();                                // returns the number of rounds
  testing::AssertionResult lost_no_store();  // stops the thread first

 private:
  std::vector<u64*> words_;
  std::atomic<bool> stopping_ = false;
  std::atomic<u64> rounds_ = 0;
  std::thread thread_;
};

// The aligned word at `offset` from the start of `bytes`, and those at each page's distance.
std::vector<u64*> word_in_each_page(Bytes bytes, u64 offset = 0);

enum class Fork { kFork, kWithoutHandlers, kClone, kSystemCall };
inline constexpr std::array kAllForks{Fork::kFork, Fork::kWithoutHandlers, Fork::kClone,
                                      Fork::kSystemCall};
void PrintTo(Fork how, std::ostream* out);

// A forked child. It stays stopped until it is resumed, so that its parent can act first, and it
// needs no descriptor or mapping. Expectations that fail in `body` fail finish().
class Child {
 public:
  explicit Child(const std::function<void()>& body, Fork how = Fork::kFork);
  Child(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void resume() const;
  testing::AssertionResult finish();  // resumes the child, and waits for its end

 private:
  pid_t pid_ = 0;
};

// Forks a child that runs `body`, and expects that it succeeds.
void run_in_child(const std::function<void()>& body, Fork how = Fork::kFork);

// Ends a child, with a status that tells whether an expectation has failed since its fork.
[[noreturn]] void end_child();

// Returns false if the condition has not come to hold within ten seconds.
inline bool soon(const std::function<bool()>& condition) {
  return eventually(condition, std::chrono::seconds(10));
}

// A figure of /proc/PID/status, such as "VmRSS:".
u64 status_kib(const char* field, pid_t pid = getpid());

// One of the things that a test is repeated for, with a name for the case.
template <class Function>
struct Named {
  const char* name;
  Function* run;

  friend void PrintTo(const Named& named, std::ostream* out) { *out << named.name; }
};

// Names a case after its parameters.
struct CaseName {
  template <class T>
  std::string operator()(const testing::TestParamInfo<T>& info) const {
    std::string name = testing::PrintToString(info.param);
    std::erase_if(name,
                  [](char letter) { return letter == '(' || letter == ')' || letter == ','; });
    for (char& letter : name) letter = letter == ' ' ? '_' : letter;
    return name;
  }
};

}  // namespace uhca::test
