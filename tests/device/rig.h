// An opened adapter on a software card, with the verbs of its own process.
#pragma once

#include <gmock/gmock.h>

#include "device/hca.h"
#include "tests/hw/rig.h"
#include "verbs/queues/qp.h"

namespace uhca::device {

using hw::fails_with;
using hw::must;

class HcaRig : public hw::CardRig {
 protected:
  void open(std::string_view quirks = "", const std::string& topology = "") {
    plug(quirks, topology);
    options.trace = [this](ConstBytes in, ConstBytes out) {
      trace.push_back(hw::decode_command(in, out));
    };
    hca = must(Hca::open(*loop, std::move(bus), "uhca0", [](std::string_view, pid_t) {}, options));
    context = must(verbs::Context::open(hca->host()));
    pd = must(verbs::Pd::create(*context));
    cq = must(verbs::Cq::create(*context, {.entries = 4}));
  }

  // The QP is in INIT.
  std::unique_ptr<verbs::Qp> create_rc_qp() {
    auto qp = must(verbs::Qp::create(
        *context,
        {.pd = pd.get(), .send_cq = cq.get(), .receive_cq = cq.get(), .capacity = {1, 1, 1, 1}}));
    initialize(*qp);
    return qp;
  }

  static void initialize(verbs::Qp& qp) {
    must(qp.modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
                   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  }

  Result<> connect(const ibv_ah_attr& path) {
    return create_rc_qp()->modify(
        {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .ah_attr = path},
        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  }

  // Returns the latest command of the trace that has `text` in it.
  std::string last(std::string_view text) const {
    for (size_t i = trace.size(); i-- > 0;) {
      if (trace[i].contains(text)) return trace[i];
    }
    throw std::runtime_error(fmt::format("no command has '{}'", text));
  }

  std::vector<std::string> trace;
  std::unique_ptr<Hca> hca;
  std::unique_ptr<verbs::Context> context;
  std::unique_ptr<verbs::Pd> pd;
  std::unique_ptr<verbs::Cq> cq;
};

}  // namespace uhca::device
