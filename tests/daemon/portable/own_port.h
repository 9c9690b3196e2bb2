// Helpers that talk to the node's first port through libibumad.
#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>

namespace uhca::test {

inline constexpr int kPermissiveLid = 0xffff;
inline constexpr std::chrono::milliseconds kPortPatience{30'000};

using Record = std::array<uint64_t, (sizeof(ib_user_mad_t) + sizeof(umad_smp)) / 8>;

// The request takes a directed route, to the port itself or across its cable.
inline bool ask_for_node_info(int file, int agent, uint8_t hops) {
  static uint64_t transaction = 0;
  umad_smp smp{.base_version = UMAD_BASE_VERSION,
               .mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE,
               .class_version = 1,
               .method = UMAD_METHOD_GET,
               .hop_cnt = hops,
               .tid = htobe64(++transaction),
               .attr_id = htobe16(UMAD_SM_ATTR_NODE_INFO),
               .dr_slid = kPermissiveLid,
               .dr_dlid = kPermissiveLid,
               .initial_path = {0, 1}};
  Record record{};
  std::memcpy(umad_get_mad(record.data()), &smp, sizeof smp);
  umad_set_addr(record.data(), kPermissiveLid, 0, 0, 0);
  return umad_send(file, agent, record.data(), sizeof smp, kPortPatience.count(), 0) == 0;
}

inline bool await_answer(int file) {
  Record record{};
  int length = sizeof(umad_smp);
  return umad_recv(file, record.data(), &length, kPortPatience.count()) >= 0 &&
         umad_status(record.data()) == 0 &&
         static_cast<umad_smp*>(umad_get_mad(record.data()))->method == UMAD_METHOD_GET_RESP;
}

template <class Condition>
bool eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + kPortPatience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    usleep(1000);
  }
  return true;
}

}  // namespace uhca::test
