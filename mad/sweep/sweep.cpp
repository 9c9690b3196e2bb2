#include "mad/sweep/sweep.h"

#include <set>

#include "base/byte_order.h"
#include "ib/performance.h"
#include "ib/subnet.h"
#include "mad/sweep/examination.h"

namespace uhca::mad::health {
namespace {

// No subnet has more, so answers that go on naming new nodes are false.
constexpr size_t kMostNodes = 65'536;

class Sweep {
 public:
  Sweep(Requester& requester, Source source) : requester_(requester), source_(source) {}

  void start() {
    Request request = requester_.smp({}, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO);
    request.done = [this](ConstBytes response) {
      if (succeeded(response)) meet({}, ib::Smp::Data::of(response));
    };
    requester_.send(std::move(request));
  }

  // Answers come in any order, and the survey has them in one.
  Survey take() {
    for (Examination& each : nodes_) {
      Node& node = survey_.nodes.emplace_back(std::move(each.node));
      std::ranges::sort(node.readings.sensors, {}, &Sensor::index);
      std::ranges::sort(node.readings.fans, {}, &Fan::index);
      for (auto* ports : {&node.lost_ports, &node.silent_ports, &node.too_far_ports})
        std::ranges::sort(*ports);
    }
    if (!nodes_.empty()) std::ranges::sort(std::span(survey_.nodes).subspan(1), {}, &Node::guid);
    survey_.requests = requester_.sent();
    return std::move(survey_);
  }

 private:
  void meet(Route route, ConstBytes node_info) {
    const Guid guid{ib::NodeInfo::NodeGuid::get(node_info)};
    const u8 entry = ib::NodeInfo::LocalPort::get(node_info);
    if (nodes_.size() >= kMostNodes) return;
    if (!route.empty()) crossed_.emplace(guid, entry);
    if (!known_.insert(guid).second) return;
    const auto type = static_cast<NodeType>(ib::NodeInfo::NodeType::get(node_info));
    Examination& exam = nodes_.emplace_back(
        requester_, Node{.guid = guid, .type = type, .route = std::move(route)});
    const u32 port_count = ib::NodeInfo::PortCount::get(node_info);
    exam.get(UMAD_SM_ATTR_NODE_DESC, 0, "NodeDescription",
             [&exam](ConstBytes text) { exam.node.description = text_in(text); });
    exam.get(UMAD_SM_ATTR_PORT_INFO, type == NodeType::kSwitch ? 0 : entry, "PortInfo",
             [this, &exam, entry, port_count](ConstBytes info) {
               exam.node.lid = static_cast<Lid>(ib::PortInfo::Lid::get(info));
               if (!exam.node.route.empty()) return examine(exam, entry, port_count);
               const auto state = static_cast<ib::PortState>(ib::PortInfo::State::get(info));
               survey_.port_is_up = state > ib::PortState::kDown;
               survey_.port_is_active = state == ib::PortState::kActive;
               exam.get(UMAD_SM_ATTR_PKEY_TABLE, 0, "P_KeyTable",
                        [=, this, &exam](ConstBytes keys) {
                          choose_pkey(keys);
                          examine(exam, entry, port_count);
                        });
             });
  }

  // Only a full member of the default partition can reach every node by its LID. Another's
  // requests would get no answer, and would count as violations.
  void choose_pkey(ConstBytes block) {
    for (size_t index = 0; index < ib::kPkeysPerBlock; ++index) {
      if (load_be<u16>(&block[index * sizeof(u16)]) != ib::kDefaultPkey) continue;
      survey_.port_is_full_member = true;
      return requester_.use_pkey(index);
    }
  }

  void examine(Examination& exam, u8 entry, u32 port_count) {
    if (exam.node.type == NodeType::kSwitch) {
      for (u32 port = 1; port <= port_count; ++port) look_at_port(exam, port);
    } else if (exam.node.route.empty() && survey_.port_is_up) {
      cross(exam, entry);
    }
    exam.read_sensors(source_, has_path_to(exam.node));
  }

  bool has_path_to(const Node& node) const {
    return survey_.port_is_active && survey_.port_is_full_member && node.lid != Lid{} &&
           raw(node.lid) < ib::kUnicastLids;
  }

  void look_at_port(Examination& exam, u8 port) {
    if (crossed_.contains({exam.node.guid, port})) return;
    exam.get(UMAD_SM_ATTR_PORT_INFO, port, "PortInfo", [this, &exam, port](ConstBytes info) {
      if (ib::PortInfo::State::get(info) > raw(ib::PortState::kDown)) return cross(exam, port);
      if (has_path_to(exam.node)) look_for_lost_link(exam, port);
    });
  }

  // A node without power cannot be asked, and its neighbour's port looks like one with no cable,
  // but for this counter.
  void look_for_lost_link(Examination& exam, u8 port) {
    Request request = requester_.general(exam.node.lid, UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET,
                                         ib::kPortCountersAttribute);
    ib::CounterSelection::Port::set(ib::PerformanceMad::Data::of(request.mad), port);
    exam.ask(std::move(request), "PortCounters", [&exam, port](ConstBytes response) {
      if (succeeded(response) &&
          ib::PortCounters::LinkDowned::get(ib::PerformanceMad::Data::of(response)) != 0)
        exam.node.lost_ports.push_back(port);
    });
  }

  void cross(Examination& exam, u8 port) {
    if (crossed_.contains({exam.node.guid, port})) return;
    Route route = exam.node.route;
    route.push_back(port);
    if (route.size() >= UMAD_SMP_MAX_HOPS) return exam.node.too_far_ports.push_back(port);
    Request request = requester_.smp(route, UMAD_METHOD_GET, UMAD_SM_ATTR_NODE_INFO);
    request.done = [this, &exam, port, route](ConstBytes response) {
      if (!succeeded(response)) return exam.node.silent_ports.push_back(port);
      meet(route, ib::Smp::Data::of(response));
    };
    requester_.send(std::move(request));
  }

  Requester& requester_;
  Source source_;
  Survey survey_;
  std::deque<Examination> nodes_;  // Requests refer to these, which a deque never moves.
  std::set<Guid> known_;
  std::set<std::pair<Guid, u8>> crossed_;  // The sweep has come in by these ports.
};

}  // namespace

Result<Survey> sweep(EventLoop& loop, Port& port, const Options& options) {
  std::optional<Result<>> outcome;
  const auto requester =
      TRY(Requester::create(port, options, [&](Result<> ended) { outcome = std::move(ended); }));
  Sweep sweep(*requester, options.source);
  sweep.start();
  const Clock::time_point deadline = Clock::now() + options.deadline;
  while (!outcome && Clock::now() < deadline) loop.run_once(deadline - Clock::now());
  if (outcome) TRY(Result<>(*outcome));
  Survey survey = sweep.take();
  if (survey.nodes.empty())
    return fail(ETIMEDOUT, "the local port does not answer NodeInfo, as with a wrong M_Key");
  survey.finished = outcome.has_value();
  return survey;
}

}  // namespace uhca::mad::health
