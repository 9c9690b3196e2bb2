#include "base/text_file.h"

#include <iconv.h>

#include "base/text.h"
#include "base/types.h"

namespace uhca {
namespace {

Result<std::string> from_utf16(std::string bytes, std::string_view file) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return fail_errno("cannot read {}, which is UTF-16", file);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread != 0) return fail(EINVAL, "{}: the file's UTF-16 is damaged: save it as UTF-8", file);
  text.resize(text.size() - room);
  return text;
}

// Returns the length of the sequence at the front, as ECMA-48 defines it. None crosses a line's
// end.
size_t escape_length(std::string_view text) {
  size_t end = 1;
  const auto skip = [&](u8 least, u8 most) {
    while (end < text.size() && u8(text[end]) >= least && u8(text[end]) <= most) ++end;
  };
  if (text.starts_with("\033]")) {
    skip(' ', 0xff);
    return text.substr(end).starts_with('\a') ? end + 1 : end;
  }
  const bool has_parameters = text.starts_with("\033[");
  if (has_parameters) ++end;
  skip(' ', has_parameters ? '?' : '/');
  return end < text.size() && text[end] >= '0' ? end + 1 : end;
}

// Text that was copied from a terminal or a web page has marks that its reader never saw. Files
// that were joined have a byte order mark where each of them began.
void remove_unseen_marks(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  size_t kept = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if (rest.starts_with('\033')) {
      rest.remove_prefix(escape_length(rest));
    } else if (rest.starts_with(kByteOrderMark)) {
      rest.remove_prefix(kByteOrderMark.size());
    } else {
      const bool is_space = rest.starts_with(kNoBreakSpace);
      text[kept++] = is_space ? ' ' : rest[0];
      rest.remove_prefix(is_space ? kNoBreakSpace.size() : 1);
    }
  }
  text.resize(kept);
}

// A terminal's log has carriage returns on both sides of a line feed, and all of them end one line.
size_t line_ending_length(std::string_view text) {
  const size_t returns = std::min(text.find_first_not_of('\r'), text.size());
  if (!text.substr(returns).starts_with('\n')) return 0;
  return std::min(text.find_first_not_of('\r', returns + 1), text.size());
}

}  // namespace

Result<std::string> decode_text(std::string bytes, std::string_view file) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    bytes = TRY(from_utf16(std::move(bytes), file));
  remove_unseen_marks(bytes);
  std::string text;
  text.reserve(bytes.size());
  for (std::string_view rest = bytes; !rest.empty();) {
    const size_t length =
        std::ranges::find_if(rest, [](char c) { return c == '\r' || c == '\n'; }) - rest.begin();
    text += rest.substr(0, length);
    rest.remove_prefix(length);
    if (const size_t ending = line_ending_length(rest)) {
      text += '\n';
      rest.remove_prefix(ending);
    } else {
      for (; rest.starts_with('\r'); rest.remove_prefix(1)) text += '\n';
    }
  }
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    return fail(EINVAL, "{}:{}: the line has a zero byte, so this is not a text file in UTF-8",
                file, std::ranges::count(text.substr(0, zero), '\n') + 1);
  }
  return text;
}

Result<std::string> read_users_file(const std::string& path, size_t most_mebibytes) {
  return decode_text(TRY(read_file(path, most_mebibytes)), path);
}

}  // namespace uhca
