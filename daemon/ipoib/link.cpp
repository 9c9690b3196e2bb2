#include "daemon/ipoib/link.h"

namespace uhca::daemon::ipoib {
namespace {

constexpr Duration kFirstRepeat = 8ms;
constexpr Duration kLastRepeat = 256ms;
constexpr Duration kShortestRest = 100ms;
constexpr Duration kLongestRest = 16s;
constexpr size_t kMostComplaints = 16;

}  // namespace

Result<std::unique_ptr<Link>> Link::start(EventLoop& loop, SubnetPort& port, Listeners listeners) {
  std::unique_ptr<Link> link(new Link(loop, port, std::move(listeners)));
  Link* self = link.get();
  self->queue_ = TRY(
      DatagramQueue::create({&port.hca(), port.number()}, std::bind_front(&Link::receive, self)));
  // One sweep raises several events together, and we join again only once for them all.
  self->port_changes_ = port.changes().add([self] {
    self->rest_ = {};
    self->restart_ = self->loop_.after({}, [self] { self->begin(); });
  });
  self->begin();
  return link;
}

void Link::begin() {
  routes_.reset();
  question_.reset();
  next_try_.cancel();
  asking_again_.cancel();
  if (!port_.view().active) {
    why_down_ = "its port is not active";
    return enter(State::kDown);
  }
  if (rest_ == Duration()) enter(State::kJoining);
  find_broadcast_group(kFirstRepeat);
}

// A port turns active while its SA is still deaf from the sweep, so we soon ask again.
void Link::find_broadcast_group(Duration wait) {
  if (wait <= kLastRepeat)
    asking_again_ = loop_.after(wait, [this, wait] { find_broadcast_group(wait * 2); });
  auto asked = port_.administrator().find_group(
      broadcast().gid, [this](const Result<mad::sa::Member>& group) {
        asking_again_.cancel();
        const Result<> joining = group ? join_like(*group) : Failure(group.error());
        if (!joining) give_up(joining.error());
      });
  if (!asked) return give_up(asked.error());
  question_ = std::move(*asked);
}

Result<> Link::join_like(mad::sa::Member broadcast) {
  broadcast.port_gid = address().gid;
  broadcast.pkey = port_.default_pkey();
  const ibv_port_attr attr = TRY(device::query_port(port_.hca().device(), port_.number()));
  const u32 code = std::clamp<u32>(broadcast.mtu, IBV_MTU_256, attr.active_mtu);
  mtu_ = (128U << code) - ib::kIpoibHeaderBytes;
  TRY(queue_->start(port_.view().pkey_index(broadcast.pkey).value_or(0), broadcast.qkey));
  const auto trouble = [this](const Error& error) {
    routes_->find(this->broadcast()) ? complain(error.message) : give_up(error);
  };
  routes_.emplace(loop_, port_, *queue_, broadcast,
                  Routes::Listeners{[this] { note_progress(); }, trouble});
  routes_->listen_to({this->broadcast().gid});
  return {};
}

void Link::join_groups() {
  std::set mgids{broadcast().gid};
  for (const SocketAddress& address : groups_) mgids.insert(group(address).gid);
  routes_->listen_to(mgids);
}

void Link::note_progress() {
  if (state_ != State::kUp && routes_->find(broadcast())) {
    rest_ = {};
    next_try_.cancel();
    complaints_.clear();
    join_groups();
    state_ = State::kUp;
  }
  enter(state_);
}

void Link::give_up(const Error& error) {
  why_down_ = "it cannot join the broadcast group: " + error.message;
  if (error.code == ENOENT) why_down_ += "; give the partition the flag `ipoib`";
  complain(why_down_);
  asking_again_.cancel();
  rest_ = std::clamp(rest_ * 2, kShortestRest, kLongestRest);
  next_try_ = loop_.after(rest_, [this] { begin(); });
  enter(State::kDown);
}

// The listener is told later, so that it may do anything to the link.
void Link::enter(State state) {
  state_ = state;
  if (!telling_.pending()) telling_ = loop_.after({}, [this] { listeners_.changed(); });
}

void Link::heard_from(const ib::Gid& gid, Lid lid) {
  if (routes_) routes_->check_lid(gid, lid);
}

void Link::listen_to(std::vector<SocketAddress> groups) {
  groups_ = std::move(groups);
  if (state_ == State::kUp) join_groups();
}

void Link::complain(const std::string& cause) {
  if (complaints_.size() < kMostComplaints && complaints_.insert(cause).second)
    port_.hca().explain(fmt::format("IPoIB on port {}: {}", port_.number(), cause));
}

void Link::receive(std::span<const Frame> frames) {
  std::vector<Frame> others;
  std::ranges::copy_if(frames, std::back_inserter(others), [this](const Frame& frame) {
    return frame.source_lid != port_.view().lid || frame.source_qp != queue_->qp().number();
  });
  listeners_.arrival(others);
}

}  // namespace uhca::daemon::ipoib
