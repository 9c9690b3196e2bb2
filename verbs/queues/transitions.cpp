#include "verbs/queues/transitions.h"

#include <array>
#include <bit>
#include <optional>

#include "hw/layout/qp.h"

namespace uhca::verbs {
namespace {

struct Masks {
  u32 required = 0;
  u32 optional = 0;
};

struct Rule {
  ibv_qp_state from;
  ibv_qp_state to;
  hw::Opcode opcode;
  std::array<Masks, 5> by_type;  // RC, UC, UD, XRC send, XRC receive
};

constexpr u32 kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr u32 kConnectedPlace = kPlace | IBV_QP_ACCESS_FLAGS;
constexpr u32 kPeer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr u32 kResponder = kPeer | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr u32 kRequester =
    IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr u32 kAtRtr = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
constexpr u32 kLive =
    IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE;
constexpr u32 kLiveResponder = kLive | IBV_QP_MIN_RNR_TIMER;
constexpr u32 kLiveDatagram = IBV_QP_CUR_STATE | IBV_QP_QKEY;
constexpr u32 kNotify = IBV_QP_EN_SQD_ASYNC_NOTIFY;
constexpr u32 kRetries = kRequester & ~IBV_QP_SQ_PSN;
constexpr u32 kDrained = IBV_QP_AV | IBV_QP_PKEY_INDEX | (kLive & ~IBV_QP_CUR_STATE);
constexpr u32 kDrainedRequester = kDrained | IBV_QP_PORT | kRetries;
constexpr u32 kDrainedResponder =
    kDrained | IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

// clang-format off
constexpr std::array<Rule, 9> kRules = {{
    {IBV_QPS_RESET, IBV_QPS_INIT, hw::Opcode::kRst2initQp,
     {{{kConnectedPlace}, {kConnectedPlace}, {kPlace | IBV_QP_QKEY},
       {kConnectedPlace}, {kConnectedPlace}}}},
    {IBV_QPS_INIT, IBV_QPS_INIT, hw::Opcode::kInit2initQp,
     {{{0, kConnectedPlace}, {0, kConnectedPlace}, {0, kPlace | IBV_QP_QKEY},
       {0, kConnectedPlace}, {0, kConnectedPlace}}}},
    {IBV_QPS_INIT, IBV_QPS_RTR, hw::Opcode::kInit2rtrQp,
     {{{kResponder, kAtRtr}, {kPeer, kAtRtr}, {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
       {kPeer, kAtRtr}, {kResponder, kAtRtr}}}},
    {IBV_QPS_RTR, IBV_QPS_RTS, hw::Opcode::kRtr2rtsQp,
     {{{kRequester, kLiveResponder}, {IBV_QP_SQ_PSN, kLive}, {IBV_QP_SQ_PSN, kLiveDatagram},
       {kRequester, kLive}, {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT, kLiveResponder}}}},
    {IBV_QPS_RTS, IBV_QPS_RTS, hw::Opcode::kRts2rtsQp,
     {{{0, kLiveResponder}, {0, kLive}, {0, kLiveDatagram},
       {0, kLive}, {0, kLiveResponder}}}},
    {IBV_QPS_SQE, IBV_QPS_RTS, hw::Opcode::kSqerr2rtsQp,
     {{{}, {0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS}, {0, kLiveDatagram},
       {}, {}}}},
    {IBV_QPS_RTS, IBV_QPS_SQD, hw::Opcode::kRts2sqdQp,
     {{{0, kNotify}, {0, kNotify}, {0, kNotify},
       {0, kNotify}, {0, kNotify}}}},
    {IBV_QPS_SQD, IBV_QPS_SQD, hw::Opcode::kSqd2sqdQp,
     {{{0, kDrainedRequester | kDrainedResponder}, {0, kDrained},
       {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
       {0, kDrainedRequester}, {0, kDrainedResponder}}}},
    {IBV_QPS_SQD, IBV_QPS_RTS, hw::Opcode::kSqdRtsQp,
     {{{0, kLiveResponder}, {0, kLive}, {0, kLiveDatagram},
       {0, kLive}, {0, kLiveResponder}}}},
}};
// clang-format on

std::string names_in(u32 mask) {
  static constexpr std::array<std::string_view, 21> kNames = {"STATE",
                                                              "CUR_STATE",
                                                              "EN_SQD_ASYNC_NOTIFY",
                                                              "ACCESS_FLAGS",
                                                              "PKEY_INDEX",
                                                              "PORT",
                                                              "QKEY",
                                                              "AV",
                                                              "PATH_MTU",
                                                              "TIMEOUT",
                                                              "RETRY_CNT",
                                                              "RNR_RETRY",
                                                              "RQ_PSN",
                                                              "MAX_QP_RD_ATOMIC",
                                                              "ALT_PATH",
                                                              "MIN_RNR_TIMER",
                                                              "SQ_PSN",
                                                              "MAX_DEST_RD_ATOMIC",
                                                              "PATH_MIG_STATE",
                                                              "CAP",
                                                              "DEST_QPN"};
  const bool several = !std::has_single_bit(mask);
  std::string names;
  for (; mask != 0; mask &= mask - 1) {
    const size_t bit = std::countr_zero(mask);
    if (!names.empty()) names += ", ";
    names +=
        bit < kNames.size() ? fmt::format("IBV_QP_{}", kNames[bit]) : fmt::format("bit {}", bit);
  }
  return names + (several ? " are" : " is");
}

// Firmware takes a field that its transition does not require only if the command selects it.
u32 select_fields(QpType type, hw::Opcode opcode, u32 mask, u32 optional) {
  const u32 rights = type == QpType::kUc ? hw::kOptRwe : hw::kOptRwe | hw::kOptRre | hw::kOptRae;
  u32 fields = 0;
  // Whether reads and atomics are allowed also depends on the responder's depth.
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) fields |= rights;
  mask &= optional;
  if (mask & IBV_QP_ACCESS_FLAGS) fields |= rights;
  if (mask & IBV_QP_PKEY_INDEX) fields |= hw::kOptPkeyIndex;
  if (mask & IBV_QP_PORT) fields |= hw::kOptPort;
  if (mask & IBV_QP_QKEY) fields |= hw::kOptQkey;
  if (mask & IBV_QP_MIN_RNR_TIMER) fields |= hw::kOptRnrTimeout;
  if (mask & IBV_QP_PATH_MIG_STATE) fields |= hw::kOptPmState;
  if (mask & IBV_QP_ALT_PATH) fields |= hw::kOptAlternatePath;
  if (opcode != hw::Opcode::kSqd2sqdQp) return fields;
  if (mask & IBV_QP_AV) fields |= hw::kOptPrimaryPath;
  if (mask & IBV_QP_TIMEOUT) fields |= hw::kOptAckTimeout;
  if (mask & IBV_QP_RETRY_CNT) fields |= hw::kOptRetryCount;
  if (mask & IBV_QP_RNR_RETRY) fields |= hw::kOptRnrRetry;
  if (mask & IBV_QP_MAX_QP_RD_ATOMIC) fields |= hw::kOptSraMax;
  if (mask & IBV_QP_MAX_DEST_RD_ATOMIC) fields |= hw::kOptRraMax;
  return fields;
}

// A raw packet QP has a port and nothing else.
Masks raw_packet_masks(ibv_qp_state from, ibv_qp_state to) {
  return {from == IBV_QPS_RESET && to == IBV_QPS_INIT ? u32{IBV_QP_PORT} : 0};
}

// A DC initiator has no peer and no responder. A target stays in RTR once it is there.
std::optional<Masks> dynamic_masks(QpType type, ibv_qp_state from, ibv_qp_state to) {
  const auto is = [&](ibv_qp_state one, ibv_qp_state next) { return from == one && to == next; };
  if (type == QpType::kDct) {
    if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Masks{kConnectedPlace};
    if (is(IBV_QPS_INIT, IBV_QPS_RTR))
      return Masks{IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU};
    return std::nullopt;
  }
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return Masks{};
  if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Masks{kPlace};
  if (is(IBV_QPS_INIT, IBV_QPS_INIT)) return Masks{0, kPlace};
  if (is(IBV_QPS_INIT, IBV_QPS_RTR)) return Masks{IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV};
  if (is(IBV_QPS_RTR, IBV_QPS_RTS)) return Masks{kRequester, IBV_QP_MIN_RNR_TIMER};
  if (is(IBV_QPS_RTS, IBV_QPS_RTS)) return Masks{0, IBV_QP_MIN_RNR_TIMER};
  if (is(IBV_QPS_RTS, IBV_QPS_SQD)) return Masks{0, kNotify};
  if (is(IBV_QPS_SQD, IBV_QPS_SQD)) return Masks{0, kRetries};
  if (is(IBV_QPS_SQD, IBV_QPS_RTS)) return Masks{};
  return std::nullopt;
}

Result<Masks> masks_for(QpType type, const Rule& rule) {
  if (type == QpType::kRawPacket) return raw_packet_masks(rule.from, rule.to);
  if (type != QpType::kDci && type != QpType::kDct)
    return rule.by_type[raw(is_datagram(type) ? QpType::kUd : type)];
  if (const std::optional<Masks> masks = dynamic_masks(type, rule.from, rule.to)) return *masks;
  return fail(EINVAL, "a DC {} has no such transition",
              type == QpType::kDct ? "target" : "initiator");
}

Result<Rule> find_rule(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET) return Rule{from, to, hw::Opcode::k2rstQp};
  if (to == IBV_QPS_ERR && from != IBV_QPS_RESET) return Rule{from, to, hw::Opcode::k2errQp};
  for (const Rule& rule : kRules) {
    if (rule.from == from && rule.to == to) return rule;
  }
  if (to == IBV_QPS_SQD) return fail(EINVAL, "only a QP in RTS can drain its send queue");
  return fail(EINVAL, "there is no such transition; the order is RESET, INIT, RTR, RTS");
}

}  // namespace

Result<Transition> find_transition(QpType type, ibv_qp_state from, ibv_qp_state to, u32 mask) {
  const Rule rule = TRY(find_rule(from, to));
  if (type == QpType::kRawPacket && rule.opcode == hw::Opcode::kSqerr2rtsQp) {
    return fail(EINVAL, "a raw packet QP sends again only after a move to RESET");
  }
  if (type == QpType::kRawPacket && (from == IBV_QPS_SQD || to == IBV_QPS_SQD)) {
    return fail(EINVAL, "the send queue of a raw packet QP has no SQD state");
  }
  if (type == QpType::kRawPacket && (mask & IBV_QP_RATE_LIMIT) != 0) {
    return fail(EOPNOTSUPP, "rate limits are not supported");
  }
  const Masks masks = TRY(masks_for(type, rule));
  if (const u32 missing = masks.required & ~mask; missing != 0) {
    return fail(EINVAL, "{} missing from the mask", names_in(missing));
  }
  if (const u32 extra = mask & ~(masks.required | masks.optional | IBV_QP_STATE); extra != 0) {
    return fail(EINVAL, "{} not allowed in the mask", names_in(extra));
  }
  return Transition{rule.opcode, select_fields(type, rule.opcode, mask, masks.optional)};
}

std::string_view name_of(ibv_qp_state state) {
  static constexpr std::array<std::string_view, 7> kNames = {"RESET", "INIT", "RTR", "RTS",
                                                             "SQD",   "SQE",  "ERR"};
  return static_cast<size_t>(state) < kNames.size() ? kNames[state] : "unknown";
}

}  // namespace uhca::verbs
