#include "shim/credentials.h"

#include <grp.h>
#include <unistd.h>

#include "shim/shim.h"

namespace uhca::shim {
namespace {

constinit std::atomic<u32> changes = 0;

int counted(int result) {
  if (result == 0 && !may_share_memory()) ++changes;
  return result;
}

std::array<id_t, 6> own_ids() {
  std::array<id_t, 6> ids{};
  getresuid(&ids[0], &ids[1], &ids[2]);
  getresgid(&ids[3], &ids[4], &ids[5]);
  return ids;
}

// Linux keeps the credentials if setresuid or setresgid, which seteuid and setegid use too, finds
// nothing to change.
template <class Call>
int counted_if_changed(Call call) {
  const auto before = own_ids();
  const int result = call();
  return own_ids() != before ? counted(result) : result;
}

[[gnu::constructor]] void resolve_before_any_signal_handler_needs_them() {
  UHCA_NEXT(setuid);
  UHCA_NEXT(setgid);
}

}  // namespace

u64 credentials_version() { return static_cast<u64>(getpid()) << 32 | changes; }

}  // namespace uhca::shim

using uhca::shim::counted;
using uhca::shim::counted_if_changed;

UHCA_INTERPOSE int setuid(uid_t id) noexcept { return counted(UHCA_NEXT(setuid)(id)); }

UHCA_INTERPOSE int setgid(gid_t id) noexcept { return counted(UHCA_NEXT(setgid)(id)); }

UHCA_INTERPOSE int setreuid(uid_t real, uid_t effective) noexcept {
  return counted(UHCA_NEXT(setreuid)(real, effective));
}

UHCA_INTERPOSE int setregid(gid_t real, gid_t effective) noexcept {
  return counted(UHCA_NEXT(setregid)(real, effective));
}

UHCA_INTERPOSE int setgroups(size_t count, const gid_t* groups) noexcept {
  return counted(UHCA_NEXT(setgroups)(count, groups));
}

UHCA_INTERPOSE int initgroups(const char* user, gid_t group) {
  return counted(UHCA_NEXT(initgroups)(user, group));
}

UHCA_INTERPOSE int seteuid(uid_t id) noexcept {
  return counted_if_changed([&] { return UHCA_NEXT(seteuid)(id); });
}

UHCA_INTERPOSE int setegid(gid_t id) noexcept {
  return counted_if_changed([&] { return UHCA_NEXT(setegid)(id); });
}

UHCA_INTERPOSE int setresuid(uid_t real, uid_t effective, uid_t saved) noexcept {
  return counted_if_changed([&] { return UHCA_NEXT(setresuid)(real, effective, saved); });
}

UHCA_INTERPOSE int setresgid(gid_t real, gid_t effective, gid_t saved) noexcept {
  return counted_if_changed([&] { return UHCA_NEXT(setresgid)(real, effective, saved); });
}
