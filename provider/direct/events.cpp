// DEVX's event channels. A record is the cookie of the subscription alone.
#include <unistd.h>

#include "provider/direct/object.h"

namespace uhca::provider {
namespace {

struct ChannelHandle final : mlx5dv_devx_event_channel, DevxHandle {
  ChannelHandle(ibv_context* context, Fd its_file)
      : mlx5dv_devx_event_channel{its_file.get()},
        DevxHandle(Rank::kResource, context, static_cast<mlx5dv_devx_event_channel*>(this)),
        file(std::move(its_file)) {}

  CheckedFd file;
};

mlx5dv_devx_event_channel* create_channel(ibv_context* context,
                                          mlx5dv_devx_create_event_channel_flags flags) {
  return run_direct(
      context, "create_event_channel", [&](Session& session) -> Result<mlx5dv_devx_event_channel*> {
        if (flags != MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA)
          return fail(EOPNOTSUPP,
                      "a channel gives only cookies, so it needs the flag OMIT_EV_DATA");
        return session.keep(
            std::make_unique<ChannelHandle>(context, TRY(session.host().open_channel())));
      });
}

void destroy_channel(mlx5dv_devx_event_channel* channel) {
  auto& handle = static_cast<ChannelHandle&>(*channel);
  run_verb(handle.context(), "destroy_event_channel", [&](Session& session) -> Result<> {
    session.drop(handle);
    return {};
  });
}

int subscribe_to_object(mlx5dv_devx_event_channel* channel, mlx5dv_devx_obj* object, u16 bytes,
                        u16* types, u64 cookie) {
  ibv_context* context = static_cast<ChannelHandle*>(channel)->context();
  return run_verb(context, "subscribe_devx_event", [&](Session& session) -> Result<> {
    if (object == nullptr) return fail(EOPNOTSUPP, "only an object's events can be subscribed to");
    auto& handle = static_cast<ObjectHandle&>(*object);
    if (!DevxHandle::is_listed(object) || handle.context() != context)
      return fail(EINVAL, "the object belongs to another context");
    if (!handle.id) return fail(EOPNOTSUPP, "only a QP, a CQ or an RMP has events");
    u64 events = 0;
    for (const u16 type : std::span(types, bytes / sizeof *types)) {
      if (type >= 64) return fail(EINVAL, "an object has no event of type {:#x}", type);
      events |= u64{1} << type;
    }
    if (events == 0) return fail(EINVAL, "the list of events is empty");
    TRY(session.subscribe(*handle.id, reinterpret_cast<void*>(cookie), channel->fd, events));
    ++handle.subscriptions;
    return {};
  });
}

ssize_t get_event(mlx5dv_devx_event_channel* channel, mlx5dv_devx_async_event_hdr* event,
                  size_t room) {
  const bool fits = room >= sizeof event->cookie;
  const ssize_t length = fits ? read(channel->fd, &event->cookie, sizeof event->cookie) : 0;
  if (length != 0) return length;
  errno = fits ? EIO : EINVAL;  // The channel ends when the daemon has gone.
  return -1;
}

}  // namespace

void add_event_calls(ipc::DirectVerbs& verbs) {
  verbs.devx_create_event_channel = create_channel;
  verbs.devx_destroy_event_channel = destroy_channel;
  verbs.devx_subscribe_devx_event = subscribe_to_object;
  verbs.devx_subscribe_devx_event_fd = [](auto...) { return errno = EOPNOTSUPP; };
  verbs.devx_get_event = get_event;
}

}  // namespace uhca::provider
