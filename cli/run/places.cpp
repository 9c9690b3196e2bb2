#include "cli/run/places.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>

#include "base/text.h"
#include "cli/program.h"

namespace uhca::cli {
namespace {

constexpr size_t kMostPlaces = 3;
constexpr Duration kSymbolPatience = 10s;

// Returns a function's name and a place on alternate lines, or nothing if addr2line cannot run.
Result<std::string> run_addr2line(std::string_view file, u64 offset) {
  return output_of({"addr2line", "--functions", "--inlines", "--demangle", "--basenames",
                    fmt::format("--exe={}", file), fmt::format("{:#x}", offset)},
                   kSymbolPatience);
}

// Without one, addr2line names whichever exported function comes before the address.
bool has_symbol_table(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  Elf64_Ehdr header{};
  if (pread(file.get(), &header, sizeof header, 0) != sizeof header) return false;
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  return pread(file.get(), sections.data(), std::span(sections).size_bytes(), header.e_shoff) > 0 &&
         std::ranges::count(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type) != 0;
}

// Shortens "(anonymous namespace)::Peer::send(int) const" to "Peer::send".
std::string plain_name(std::string_view function) {
  std::string name;
  int depth = 0;
  for (const char c : function) {
    depth += c == '(' ? 1 : 0;
    if (depth == 0 && !(c == ':' && (name.empty() || name.ends_with("::")))) name += c;
    depth -= c == ')' ? 1 : 0;
  }
  return name == "??" ? "" : name.substr(0, name.size() - (name.ends_with(" const") ? 6 : 0));
}

// The headers of libibverbs and librdmacm wrap a post in small functions of their own.
bool is_wrapper(std::string_view function, std::string_view where) {
  return function.starts_with("ibv_post_") || function.starts_with("ibv_wr_") ||
         where.starts_with("verbs.h:") || where.starts_with("rdma_verbs.h:");
}

}  // namespace

const std::vector<Places::Place>& Places::places_at(const ipc::CodeAddress& address) {
  const std::string_view file = address.file.view();
  const auto [entry, fresh] = known_.try_emplace({std::string(file), address.offset});
  std::vector<Place>& places = entry->second;
  if (!fresh) return places;

  const std::string binary =
      fmt::format("{}+{:#x}", file.substr(file.rfind('/') + 1), address.offset);
  const std::string output = run_addr2line(file, address.offset).value_or("");
  for (std::string_view rest = output; !rest.empty();) {
    const std::string_view function = take_until(rest, "\n");
    std::string_view where = take_until(rest, "\n");
    where = where.substr(0, where.rfind(" (discriminator "));
    const bool has_line = !where.starts_with("??") && !where.ends_with('?');
    places.push_back({has_line || has_symbol_table(entry->first.first) ? plain_name(function) : "",
                      has_line ? std::string(where) : binary});
  }
  if (places.empty()) places.push_back({"", binary});
  return places;
}

std::string Places::describe(const ipc::MisuseReport::Deed& deed) {
  std::vector<std::string> calls;
  bool past_the_program = false;
  for (const ipc::CodeAddress& frame : deed.frames) {
    const std::string_view file = frame.file.view();
    if (file.empty() || file.ends_with("/libc.so.6")) break;
    for (const auto& [function, where] : places_at(frame)) {
      if (past_the_program || calls.size() == kMostPlaces || is_wrapper(function, where)) continue;
      calls.push_back(function.empty() ? where : fmt::format("{} at {}", function, where));
      past_the_program = function == "main";
    }
  }
  if (calls.empty()) return {};
  return fmt::format("{} in {}", deed.action.view(), fmt::join(calls, ", from "));
}

}  // namespace uhca::cli
