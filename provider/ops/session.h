// An open ibv_context, the handles that it has given out, and the C boundary.
#pragma once

#include <pthread.h>

#include <map>

#include "base/no_cancellation.h"
#include "base/private_fd.h"
#include "ipc/client/client.h"
#include "provider/abi/layout.h"
#include "provider/inspection/strict_context.h"

namespace uhca::provider {

// The part of a handle that is ours. The application sees the libibverbs structure beside it.
class Handle {
 public:
  // Closing a context destroys what is left in this order: users before what they use.
  enum class Rank : u8 { kFlow, kQp, kSrq, kCq, kKey, kResource, kParentDomain, kDomain };

  explicit Handle(Rank rank) : rank_(rank) {}
  virtual ~Handle() = default;

  Rank rank() const { return rank_; }

  // Under Linux the kernel finds an object by its `handle` field, and refuses a damaged one.
  u32 issue(u32 number) { return number_ = number; }
  Result<> check(u32 field) const {
    if (field == number_) return {};
    return fail(ENOENT, "a handle field holds {:#x} where the driver put {:#x}", field, number_);
  }

 private:
  Rank rank_;
  u32 number_ = 0;
};

// The mutex, condition and counts by which libibverbs acknowledges an object's events.
struct Acknowledgements {
  pthread_mutex_t& mutex;
  pthread_cond_t& condition;
  const u32& async;
  const u32* completion = nullptr;
  u32 unknown_to_daemon = 0;  // The program has had this many completion events besides.
};

class Session {
 public:
  Session(const abi::Layout& layout, std::unique_ptr<ipc::Client> host,
          std::unique_ptr<verbs::Context> context, std::unique_ptr<StrictContext> strict)
      : layout_(layout),
        process_(getpid()),
        host_(std::move(host)),
        context_(std::move(context)),
        strict_(std::move(strict)) {}
  ~Session();

  // The context takes the session, and holds it just past its own end.
  static void attach(std::unique_ptr<Session> session, ibv_context* context) {
    session->handle_ = context;
    session->command_file_ = FileIdentity(context->cmd_fd);
    session->async_file_ = FileIdentity(context->async_fd);
    *reinterpret_cast<Session**>(context + 1) = session.release();
  }
  static Session& of(ibv_context* context) { return **reinterpret_cast<Session**>(context + 1); }

  ibv_context* handle() const { return handle_; }
  const abi::Layout& layout() const { return layout_; }
  ipc::Client& host() const { return *host_; }
  verbs::Context& context() const { return *context_; }
  StrictContext* strict() const { return strict_.get(); }  // null without --strict
  bool is_ours() const { return getpid() == process_; }    // false in a forked child

  // A program with direct verbs may look at its rings, so they get no more room than it asks for.
  std::atomic<bool> has_used_direct_verbs = false;

  // Returns the program's address as the device is to get it, which differs only under --routed.
  Result<ibv_ah_attr> address_for(const ibv_ah_attr& given) const {
    return is_routed_ ? host_->route(given) : given;
  }

  // Keeps libibverbs from closing the context's descriptors if their numbers have been reused.
  void forget_lost_descriptors() const;

  // EIO if the device has failed, unless the verb is one by which a program winds up.
  Result<> check_alive(std::string_view verb) const;

  template <class H>
  H* keep(std::unique_ptr<H> handle) {
    H* kept = handle.get();
    const std::lock_guard lock(handles_mutex_);
    handles_.emplace(Key{kept->rank(), kept}, std::move(handle));
    return kept;
  }
  void drop(Handle& handle);

  Result<> subscribe(verbs::ObjectId object, const void* cookie, int channel_fd = -1,
                     u64 raw_events = 0);

  // Destroys a handle's object, withdraws its unread events, waits until those that were read are
  // acknowledged, and drops the handle.
  template <class H>
  Result<> retire(H& handle, verbs::ObjectId id, const Acknowledgements& acknowledgements) {
    verbs::EventCounts read;
    {
      const std::lock_guard lock(subscriptions_mutex_);
      TRY(handle.object->destroy());
      read = host_->unsubscribe(id).value_or(read);
    }
    read.completion += acknowledgements.unknown_to_daemon;
    if (await(acknowledgements, read, id)) {
      drop(handle);
    } else {
      // A late acknowledgement still writes to the handle, so that stays until the context closes.
      handle.object.reset();
      handle.domain = {};
    }
    return {};
  }

  // Destroys an object whose events need no acknowledgement, and ends its subscriptions.
  Result<> destroy_subscribed(verbs::FirmwareObject& object, std::optional<verbs::ObjectId> id,
                              u32 subscriptions);

  // Explains a failure, and sets errno.
  int refuse(std::string_view verb, u32 number, const Error& error) const noexcept;

 private:
  using Key = std::pair<Handle::Rank, const Handle*>;

  bool await(const Acknowledgements& acknowledgements, verbs::EventCounts read,
             verbs::ObjectId id) const;

  const abi::Layout& layout_;
  ibv_context* handle_ = nullptr;
  FileIdentity command_file_;
  FileIdentity async_file_;
  pid_t process_;
  bool is_routed_ = ipc::Client::wants_routes();
  std::unique_ptr<ipc::Client> host_;
  std::unique_ptr<verbs::Context> context_;
  std::unique_ptr<StrictContext> strict_;
  std::mutex subscriptions_mutex_;  // a destroyed object's number may be reused at once
  std::mutex handles_mutex_;
  std::map<Key, std::unique_ptr<Handle>> handles_;
};

inline constexpr u32 kNoNumber = ~0U;

// Runs a control verb. A Result<> becomes 0 or an errno, and a Result<T*> a pointer or null. No
// exception gets out, and only a failure changes errno.
template <class Body>
auto run_verb(ibv_context* context, std::string_view verb, u32 number, Body body) noexcept {
  using Outcome = std::invoke_result_t<Body, Session&>;
  KeptErrno kept;
  const NoCancellation uninterrupted;
  Session& session = Session::of(context);
  const Outcome outcome = [&]() -> Outcome {
    try {
      TRY(session.check_alive(verb));
      return body(session);
    } catch (const std::exception&) {
      return Failure(Error{ENOMEM, "out of memory"});  // short enough to need none
    }
  }();
  const int code = outcome ? 0 : session.refuse(verb, number, outcome.error());
  if (code != 0) kept.replace(code);
  if constexpr (std::is_void_v<typename Outcome::value_type>) {
    return code;
  } else {
    return outcome.value_or(nullptr);
  }
}

template <class Body>
auto run_verb(ibv_context* context, std::string_view verb, Body body) noexcept {
  return run_verb(context, verb, kNoNumber, body);
}

inline Result<> check_mask(std::string_view name, u64 mask, u64 supported) {
  if ((mask & ~supported) == 0) return {};
  return fail(EOPNOTSUPP, "bits {:#x} of {} are not supported", mask & ~supported, name);
}

}  // namespace uhca::provider
