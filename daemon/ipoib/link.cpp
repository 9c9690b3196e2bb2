#include "daemon/ipoib/link.h"

namespace uhca::daemon::ipoib {
namespace {

constexpr Duration kFirstRepeat = 8ms;
constexpr Duration kLastRepeat = 256ms;
constexpr Duration kShortestRest = 100ms;
constexpr Duration kLongestRest = 16s;
constexpr size_t kLongestPayload = 4096 - ib::kIpoibHeaderBytes;

}  // namespace

Result<std::unique_ptr<daemon::Link>> Link::start(EventLoop& loop, SubnetPort& port,
                                                  Listeners listeners) {
  std::unique_ptr<Link> link(new Link(loop, port, std::move(listeners)));
  Link* self = link.get();
  self->queue_ = TRY(FrameQueue::create(
      {&port.hca(), port.number()}, {verbs::QpType::kUd, ib::kIpoibHeaderBytes, kLongestPayload},
      std::bind_front(&Link::receive, self)));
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
      broadcast_group().gid, [this](const Result<mad::sa::Member>& group) {
        asking_again_.cancel();
        const Result<> joining = group ? join_like(*group) : Failure(group.error());
        if (!joining) give_up(joining.error());
      });
  if (!asked) return give_up(asked.error());
  question_ = std::move(*asked);
}

Result<> Link::join_like(mad::sa::Member broadcast) {
  broadcast.port_gid = port_.view().gids.at(0);
  broadcast.pkey = port_.default_pkey();
  const ibv_port_attr attr = TRY(device::query_port(port_.hca().device(), port_.number()));
  const u32 code = std::clamp<u32>(broadcast.mtu, IBV_MTU_256, attr.active_mtu);
  mtu_ = (128U << code) - ib::kIpoibHeaderBytes;
  TRY(queue_->start({port_.view().pkey_index(broadcast.pkey).value_or(0), broadcast.qkey}));
  const auto trouble = [this](const Error& error) {
    routes_->find(broadcast_group()) ? complain(error.message) : give_up(error);
  };
  routes_.emplace(loop_, port_, *queue_, broadcast,
                  Routes::Listeners{[this] { note_progress(); }, trouble});
  routes_->listen_to({broadcast_group().gid});
  return {};
}

void Link::join_groups() {
  std::set mgids{broadcast_group().gid};
  for (const SocketAddress& address : groups_) mgids.insert(mgid_of(address));
  routes_->listen_to(mgids);
}

void Link::note_progress() {
  if (state() == State::kUp || !routes_->find(broadcast_group())) return enter(state());
  rest_ = {};
  next_try_.cancel();
  join_groups();
  enter(State::kUp);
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

bool Link::aim_at(const HardwareAddress& to) {
  aim_ = state() == State::kUp ? routes_->find(std::get<ib::LinkAddress>(to)) : std::nullopt;
  return aim_.has_value();
}

std::optional<Bytes> Link::add(ib::EtherType type, size_t payload_bytes) {
  const std::optional<Bytes> frame = queue_->add(ib::kIpoibHeaderBytes + payload_bytes, *aim_);
  if (!frame) return std::nullopt;
  store_be<u32>(frame->data(), u32{raw(type)} << 16);
  return frame->subspan(ib::kIpoibHeaderBytes);
}

void Link::heard_from(const HardwareAddress& neighbour, const Frame& frame) {
  if (routes_)
    routes_->check_lid(std::get<ib::LinkAddress>(neighbour).gid, std::get<Lid>(frame.sender));
}

void Link::listen_to(const std::vector<SocketAddress>& groups) {
  groups_ = groups;
  if (state() == State::kUp) join_groups();
}

void Link::receive(std::span<const FrameQueue::Arrival> arrivals) {
  std::vector<Frame> frames;
  for (const auto& [frame, source_lid, source_qp] : arrivals) {
    if (source_lid == port_.view().lid && source_qp == queue_->qp().number()) continue;
    frames.push_back({ib::EtherType{load_be<u16>(frame.data())},
                      frame.subspan(ib::kIpoibHeaderBytes), source_lid});
  }
  listeners_.arrival(frames);
}

}  // namespace uhca::daemon::ipoib
