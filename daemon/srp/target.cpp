#include "daemon/srp/target.h"

#include <utility>

namespace uhca::daemon::srp {

std::expected<Login, Rejection> Target::consider(ConstBytes login_request) const {
  const auto login = parse_login(login_request);
  if (!login) return login;
  if (login->target != id_) return std::unexpected(Rejection::kUnableToAssociate);
  const size_t own = open_channels_of(login->initiator).size();
  if (login->keeps_other_channels && own >= kMostChannelsOfAnInitiator)
    return std::unexpected(Rejection::kChannelLimitReached);
  if (channels_.size() - (login->keeps_other_channels ? 0 : own) >= kMostChannels)
    return std::unexpected(Rejection::kInsufficientResources);
  return login;
}

size_t Target::logins() const { return std::ranges::count(channels_, true, &Channel::is_open_); }

std::vector<Channel*> Target::open_channels_of(const PortId& initiator) const {
  std::vector<Channel*> found;
  for (Channel* channel : channels_) {
    if (channel->is_open_ && channel->login_.initiator == initiator) found.push_back(channel);
  }
  return found;
}

Channel::Channel(Target& target, const Login& login, Carrier& carrier, Bytes memory)
    : target_(target), login_(login), carrier_(carrier), memory_(memory) {
  target_.channels_.push_back(this);
}

std::vector<u8> Channel::open() {
  OtherChannels fate = OtherChannels::kNone;
  for (Channel* other : target_.open_channels_of(login_.initiator)) {
    fate = login_.keeps_other_channels ? OtherChannels::kKept : OtherChannels::kEnded;
    if (!login_.keeps_other_channels) other->close(LogoutReason::kNewLogin);
  }
  is_open_ = true;
  return encode_acceptance(login_, fate);
}

void Channel::close(std::optional<LogoutReason> logout) {
  if (!std::exchange(is_open_, false)) return;
  queue_.clear();
  carrier_.hang_up(logout);
  answer_management();
}

void Channel::receive(ConstBytes iu) {
  if (!is_open_) return;
  Request request = parse_request(iu, login_);
  if (const auto* reason = std::get_if<LogoutReason>(&request)) return close(*reason);
  if (std::holds_alternative<InitiatorLogout>(request)) return close();
  if (credits_ == 0) return close(LogoutReason::kUnspecified);
  --credits_;
  if (auto* command = std::get_if<Command>(&request)) return enqueue(std::move(*command));
  if (const auto* management = std::get_if<TaskManagement>(&request)) return manage(*management);
  respond(invalid_fields(std::get<InvalidCommand>(request).tag));
}

void Channel::enqueue(Command command) {
  const bool overlaps = std::ranges::any_of(queue_, [&](const Queued& other) {
    return other.abort == Abort::kNo && other.task.command().tag == command.tag;
  });
  const bool goes_first = command.attribute == TaskAttribute::kHeadOfQueue;
  Task task(std::move(command));
  if (overlaps) {
    abort_commands(Abort::kSilently);
    return respond(task.end(scsi::Status::kCheckCondition, scsi::kOverlappedCommands));
  }
  queue_.insert(goes_first ? queue_.begin() : queue_.end(), {std::move(task)});
  start_waiting();
}

// An ordered command starts once all before it have ended, and ends before any after it start.
void Channel::start_waiting() {
  const auto is_ordered = [](const Queued& queued) {
    return queued.task.command().attribute == TaskAttribute::kOrdered;
  };
  for (;;) {
    const auto next = std::ranges::find(queue_, std::optional<u32>(), &Queued::workspace);
    if (next == queue_.end() || std::any_of(queue_.begin(), next, is_ordered)) return;
    if (next != queue_.begin() && is_ordered(*next)) return;
    u32 free = 0;
    while (std::ranges::count(queue_, std::optional(free), &Queued::workspace) != 0) ++free;
    if (free == kWorkspaces) return;

    next->workspace = free;
    const bool had_attention = attention_.has_value();
    const Step step = next->task.start(target_.disk_, attention_,
                                       memory_.subspan(free * kWorkspaceBytes, kWorkspaceBytes));
    if (had_attention && !attention_) {
      for (Channel* sibling : target_.open_channels_of(login_.initiator)) sibling->attention_ = {};
    }
    take_step(next, step);
  }
}

void Channel::take_step(Queue::iterator queued, const Step& step) {
  if (const auto* transfer = std::get_if<Transfer>(&step))
    return carrier_.start(*queued->workspace, *transfer);
  if (const auto* access = std::get_if<FileAccess>(&step))
    return carrier_.start(*queued->workspace, *access);
  queue_.erase(queued);
  respond(std::get<Response>(step));
}

void Channel::resume(u32 workspace, int error) {
  const auto queued = std::ranges::find(queue_, std::optional(workspace), &Queued::workspace);
  if (queued == queue_.end()) return;
  if (queued->abort == Abort::kNo) {
    take_step(queued, queued->task.resume(error));
  } else {
    drop_aborted(queued);
    answer_management();
  }
  start_waiting();
}

void Channel::respond(const Response& response) {
  const u32 returned = std::exchange(credits_owed_, 0) + 1;
  credits_ += returned;
  carrier_.send(response.encode(returned));
}

void Channel::manage(const TaskManagement& request) {
  using enum TaskManagement::Function;
  const TaskManagement::Function function = request.function;
  if (function != kAbortTask && function != kAbortTaskSet && function != kClearTaskSet &&
      function != kResetUnit) {
    return respond({.tag = request.tag, .code = ResponseCode::kNotSupported});
  }
  if (request.lun != 0) return respond({.tag = request.tag, .code = ResponseCode::kFailed});

  if (function == kAbortTask) abort_commands(Abort::kSilently, request.task_tag);
  for (Channel* channel : target_.channels_) {
    const bool is_own = channel->login_.initiator == login_.initiator;
    if (function == kResetUnit) channel->attention_ = scsi::kWasReset;
    if (function == kResetUnit || (is_own && function != kAbortTask))
      channel->abort_commands(is_own ? Abort::kSilently : Abort::kWithStatus);
  }
  managing_.push_back(request.tag);
  answer_management();
  start_waiting();
}

// A command that has started goes when its step ends, because that step cannot be recalled.
void Channel::abort_commands(Abort how, std::optional<u64> tag) {
  for (auto next = queue_.begin(); next != queue_.end();) {
    const auto queued = next++;
    if (tag && *tag != queued->task.command().tag) continue;
    if (queued->abort != Abort::kSilently) queued->abort = how;
    if (!queued->workspace) drop_aborted(queued);
  }
}

void Channel::drop_aborted(Queue::iterator queued) {
  if (queued->abort == Abort::kWithStatus) {
    respond(queued->task.end(scsi::Status::kTaskAborted));
  } else {
    ++credits_owed_;
  }
  queue_.erase(queued);
}

// The initiator uses an aborted command's memory again once it has our answer, so the answer waits
// until no such command has a step under way on any of its channels.
void Channel::answer_management() {
  const std::vector<Channel*> siblings = target_.open_channels_of(login_.initiator);
  for (const Channel* channel : siblings) {
    if (std::ranges::count(channel->queue_, Abort::kSilently, &Queued::abort) != 0) return;
  }
  for (Channel* channel : siblings) {
    for (const u64 tag : std::exchange(channel->managing_, {}))
      channel->respond({.tag = tag, .code = ResponseCode::kComplete});
  }
}

}  // namespace uhca::daemon::srp
