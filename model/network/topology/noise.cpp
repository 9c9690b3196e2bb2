#include "model/network/topology/noise.h"

#include <regex.h>

#include <algorithm>

#include "model/network/topology/scanner.h"

namespace uhca::model {
namespace {

// This is one of POSIX's extended regular expressions, which ignores case.
class LinePattern {
 public:
  explicit LinePattern(const char* pattern) {
    regcomp(&compiled_, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB);
  }
  LinePattern(const LinePattern&) = delete;
  ~LinePattern() { regfree(&compiled_); }

  bool is_in(const std::string& line) const {
    return regexec(&compiled_, line.c_str(), 0, nullptr, 0) == 0;
  }

 private:
  regex_t compiled_{};
};

// Returns the start of a line with one space between its words, and ASCII's quotes for a word
// processor's.
std::string plain_words(std::string_view line) {
  constexpr size_t kEnough = 200;
  std::string words;
  for (Scanner scanner(line.substr(0, kEnough)); !scanner.done();) {
    if (!words.empty()) words += ' ';
    words += scanner.token();
  }
  for (const std::string_view quote : {"\u201c", "\u201d", "\u201e"}) {
    for (size_t at = 0; (at = words.find(quote, at)) != std::string::npos;)
      words.replace(at, quote.size(), "\"");
  }
  std::erase_if(words, [](u8 c) { return c < ' '; });
  return words;
}

}  // namespace

StrayLine judge_stray_line(std::string_view line, bool after_node) {
  static const LinePattern prompt(
      R"(^(\([^ ]*\) )?(\[?[-a-z0-9_.]+@[^"]*[$#%>]|[-a-z0-9_.:~/]*[$%]|[-a-z0-9_.:~/]+ ?[#>]|PS [^"]*>)( [^"0-9]|$))");
  static const LinePattern message(
      R"(^(ib(warn|panic|netdiscover)|warning|error|[a-z_./]+\.c:[0-9]+)[:;]|^-[WEI]- |^DR path |)"
      R"(\} portnum [0-9]|^(Chassis|Hostname)([^a-z]|$)|^Non-Chassis|^Script (started|done))"
      // A shell reports on its jobs.
      R"(|^\[[0-9]+\]([-+]? (Done|Exit|Stopped|Running|Terminated)| [0-9]+$))");
  static const LinePattern node_list(R"(^(Switch|Ca|Rt|Router) ?: 0x[0-9a-f]+ ports )");
  static const LinePattern fabric(
      // These are a label of ibnetdiscover's, a peer with its port, and a port with its peer.
      R"([SHR]-[0-9a-f]{16}|" ?\[ ?[0-9]|[][] ?"[^"]*"? ?[[(]|^[[({]?[0-9]{1,3}[])}]? ?")"
      // A node has a wrong keyword, a wrong count or wrong quotes.
      R"(|^[^ ]{0,8}( [^ ]{1,6})? ?[0-9]+ ?"[^"]*"( ?#.*)?$)"
      R"(|^[a-z]+ ?-?[0-9]+ ?"|^(Switch|Ca|Hca|Rt|Router)( [^ ]+)? ?")"
      R"(|^(Switch|Ca|Hca|Rt|Router)( ?[0-9]+( '.*| [^ ]+)?)?( ?#.*)?$)"
      // An identity has a wrong key, a wrong value or no equals sign.
      R"(|^[a-z]*(guids?|vendid|devid) ?=|^[^ ]{0,12}( [^ ]{1,10})? ?= ?0x)"
      R"(|^([a-z]+guid|vendid|devid)[^#]{0,2}0x)"
      // These are parts of a line of `ibnetdiscover -p`.
      R"(|^(SW|CA|RT) [0-9]+ [0-9]|0x[0-9a-f]{16} ([0-9]+x|\?\?) |\( '.*' - '|^[^ ]{1,3} [^ ]+ [^ ]+ 0x[0-9a-f]{16})"
      // A terminal has wrapped the end of a cable's line.
      R"(|lid [0-9]+ [0-9]+x[a-z]DR|^([0-9]+ )?[0-9]+x[a-z]DR(10)?$)"
      // These directives of ibsim's would change the fabric.
      R"(|^(include|do [a-z]+) "|^(width|speed|extspeed|module) ?=|^@[0-9])");
  static const LinePattern port(R"(^\[ ?[^] ]{0,3} ?\] ?("|[^ ]+ ?\[)|^\[ ?[0-9]{1,3}( ?\]| |$))");

  const std::string words = plain_words(line);
  if (words.empty() || message.is_in(words)) return StrayLine::kMessage;
  if (node_list.is_in(words)) return StrayLine::kNodeList;
  const bool is_fabric = fabric.is_in(words) || (after_node && port.is_in(words));
  if (is_fabric) return StrayLine::kFabric;
  return prompt.is_in(words) ? StrayLine::kPrompt : StrayLine::kOther;
}

}  // namespace uhca::model
