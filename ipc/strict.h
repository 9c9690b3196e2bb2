// How --strict reaches a program, and how the program's misuses come back to `uhca run`.
#pragma once

#include <cstring>
#include <string>

#include "base/result.h"
#include "hw/inspector.h"

namespace uhca::ipc {

// These stand beside kStrictVariable, and are lists with commas.
inline constexpr const char* kIgnoredVariable = "UHCA_STRICT_IGNORE";  // It names kinds of misuse.
inline constexpr const char* kRunsVariable = "UHCA_STRICT_RUNS";       // It has the RunIds.

struct StrictSettings {
  u64 seed = 0;
  u64 ignored = 0;  // Each kind of misuse has a bit.

  static Result<u64> parse_seed(std::string_view text);
  static Result<u64> parse_kinds(std::string_view list);
  // Gives nothing if the environment does not ask for --strict.
  static Result<std::optional<StrictSettings>> from_environment();

  bool ignores(hw::Misuse kind) const { return (ignored >> raw(kind) & 1) != 0; }
  std::string ignored_kinds() const;
};

// This is the reply to kPrepareNode.
struct PreparedNode {
  u32 index = 0;
  u32 is_strict = 0;  // The fabric was started with these settings.
  StrictSettings strict;
  u32 has_namespaces = 0;
  u32 is_ethernet = 0;
};

// A strict `uhca run` names itself by a random number. These are the runs that a program is inside,
// the innermost first and followed by zeros.
using RunIds = std::array<u64, 8>;
RunIds enclosing_runs();

// Text that fills its array, or else ends with a zero byte.
template <size_t kSize>
struct FixedText {
  std::array<char, kSize> bytes{};

  void assign(std::string_view text) { text.copy(bytes.data(), kSize); }
  std::string_view view() const { return {bytes.data(), strnlen(bytes.data(), kSize)}; }
};

// A return address, as the file that it lies in has it.
struct CodeAddress {
  FixedText<504> file;  // It is empty if there is no such frame.
  u64 offset = 0;
};

// A provider sends this for each misuse, and the daemon passes on the first with each fingerprint.
struct MisuseReport {
  struct Deed {
    FixedText<32> action;
    std::array<CodeAddress, std::tuple_size_v<hw::CallSite>> frames;
  };

  RunIds runs{};
  u64 fingerprint = 0;       // It is the same for all misuses of one kind by the same call.
  u64 is_for_outer_run = 0;  // The daemon sets this if a run further in prints the misuse.
  FixedText<24> kind;
  FixedText<96> process;  // The daemon sets this to "host0[1234]", for example.
  FixedText<512> text;
  std::array<Deed, 2> deeds;
};

// The daemon's last reply to kWatchMisuses has one of these for each fingerprint.
struct MisuseCount {
  u64 fingerprint = 0;
  u64 count = 0;
};

}  // namespace uhca::ipc
