#include "cli/executable.h"

#include <elf.h>
#include <sys/stat.h>

#include <climits>
#include <vector>

#include "base/text.h"

namespace uhca::cli {
namespace {

// Linux follows at most this many "#!" lines, and reads this many bytes of each.
constexpr int kMostScripts = 5;
constexpr size_t kHeadBytes = 256;

// No honest loader's path or dynamic section is longer.
constexpr size_t kMostTableBytes = PATH_MAX;

bool can_execute(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

// Returns as many whole entries as the file has in that range.
template <class Entry>
std::vector<Entry> read_table(const Fd& file, off_t offset, size_t bytes) {
  std::vector<Entry> table(std::min(bytes, kMostTableBytes) / sizeof(Entry));
  const ssize_t length = pread(file.get(), table.data(), table.size() * sizeof(Entry), offset);
  table.resize(std::max<ssize_t>(length, 0) / sizeof(Entry));
  return table;
}

// Go's linker always leaves a note of its own, though not always in a segment.
template <class Header, class Section>
bool has_go_note(const Fd& file, const Header& header) {
  const auto sections = read_table<Section>(file, header.e_shoff, header.e_shnum * sizeof(Section));
  return std::ranges::any_of(sections, [&](const Section& section) {
    if (section.sh_type != SHT_NOTE) return false;
    constexpr std::string_view kOwner("Go\0", 3);
    return std::ranges::equal(
        read_table<char>(file, section.sh_offset + sizeof(Elf64_Nhdr), kOwner.size()), kOwner);
  });
}

template <class Header, class Segment, class Section, class Tag>
std::optional<Executable> read_elf(const Fd& file, Executable executable) {
  const auto headers = read_table<Header>(file, 0, sizeof(Header));
  if (headers.empty() || headers[0].e_phentsize != sizeof(Segment)) return std::nullopt;
  const auto segments =
      read_table<Segment>(file, headers[0].e_phoff, headers[0].e_phnum * sizeof(Segment));
  if (segments.empty() || segments.size() != headers[0].e_phnum) return std::nullopt;

  executable.is_go = has_go_note<Header, Section>(file, headers[0]);

  if (const auto loader = std::ranges::find(segments, PT_INTERP, &Segment::p_type);
      loader != segments.end()) {
    const auto path = read_table<char>(file, loader->p_offset, loader->p_filesz);
    executable.loader.assign(path.begin(), std::ranges::find(path, '\0'));
    return executable;
  }
  // The dynamic loader can be run as a program. It differs from a static PIE in having a soname.
  const auto dynamic = std::ranges::find(segments, PT_DYNAMIC, &Segment::p_type);
  executable.is_static =
      dynamic == segments.end() ||
      std::ranges::count(read_table<Tag>(file, dynamic->p_offset, dynamic->p_filesz), DT_SONAME,
                         &Tag::d_tag) == 0;
  return executable;
}

}  // namespace

std::optional<std::string> find_executable(const std::string& name) {
  if (name.contains('/')) return can_execute(name) ? std::optional(name) : std::nullopt;
  const char* variable = std::getenv("PATH");
  const std::string directories = fmt::format("{}:", variable ? variable : "/bin:/usr/bin");
  for (std::string_view rest = directories; !rest.empty();) {
    const std::string_view directory = take_until(rest, ":");
    std::string path = fmt::format("{}/{}", directory.empty() ? "." : directory, name);
    if (can_execute(path)) return path;
  }
  return std::nullopt;
}

std::optional<Executable> Executable::of(const std::string& name) {
  Executable executable{.path = find_executable(name).value_or("")};
  for (int scripts = 0; scripts <= kMostScripts && can_execute(executable.path); ++scripts) {
    const Fd file(open(executable.path.c_str(), O_RDONLY | O_CLOEXEC));
    const auto bytes = read_table<char>(file, 0, kHeadBytes);
    std::string_view head(bytes.data(), bytes.size());
    if (head.starts_with(ELFMAG) && head.size() > EI_CLASS) {
      return head[EI_CLASS] == ELFCLASS32 ? read_elf<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr, Elf32_Dyn>(
                                                file, std::move(executable))
                                          : read_elf<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Dyn>(
                                                file, std::move(executable));
    }
    if (!head.starts_with("#!")) break;
    head.remove_prefix(std::min(head.find_first_not_of(" \t", 2), head.size()));
    executable = {.path = std::string(take_until(head, " \t\n")), .is_interpreter = true};
  }
  return std::nullopt;
}

}  // namespace uhca::cli
