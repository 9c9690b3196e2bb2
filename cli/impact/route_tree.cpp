#include "cli/impact/route_tree.h"

namespace uhca::impact {

void RouteTree::grow(const HostPort& destination, u32 lid) {
  for (const u32 a_switch : order_) steps_[a_switch] = {};
  order_.clear();
  destination_ = destination;
  lid_ = lid;
  for (const Group& group : network_->groups) {
    for (const Group::Entry& entry : group.entries) {
      if (entry.active) follow(entry.a_switch);
    }
  }
}

// Returns kNone if the switch would drop the packet.
u32 RouteTree::exit_at(u32 a_switch) const {
  const Switch& here = network_->switches[a_switch];
  if (here.imaginary()) return here.first_exit;
  const u32 number = lid_ < here.table.size() ? here.table[lid_] : 0;
  if (number == 0 || number > here.port_count) return kNone;
  const u32 exit = here.first_exit + number - 1;
  const u32 cable = network_->exits[exit].cable;
  return cable != kNone && network_->cables[cable].active ? exit : kNone;
}

// Walks until the route ends or meets a switch that has been seen, and then settles each switch on
// the way back.
void RouteTree::follow(u32 start) {
  const size_t settled = order_.size();
  for (u32 at = start; at != kNone && steps_[at].fate == Fate::kUnknown; at = steps_[at].next) {
    const u32 exit = exit_at(at);
    steps_[at] = {.fate = Fate::kPending,
                  .exit = exit,
                  .next = exit != kNone ? network_->exits[exit].next : kNone};
    order_.push_back(at);
  }
  const std::span fresh = std::span(order_).subspan(settled);
  std::ranges::reverse(fresh);
  for (const u32 at : fresh) {
    Step& step = steps_[at];
    if (step.next == kNone) {
      step.fate = step.exit == destination_.exit ? Fate::kArrives : Fate::kStops;
      step.last = at;
    } else if (const Step& onward = steps_[step.next]; onward.fate == Fate::kPending) {
      step.fate = Fate::kLoops;
      step.last = step.next;
    } else {
      step = {onward.fate, onward.crosses_failure, step.exit, step.next, onward.last};
    }
    if (step.arrives() && network_->cables[network_->exits[step.exit].cable].failing) {
      step.crosses_failure = true;
    }
  }
}

}  // namespace uhca::impact
