// usage: bm_call LID METHOD ATTRIBUTE B_KEY [DATA]
// Makes one call with libibmad's bm_call_via, and prints the response's data. The numbers are C's,
// and the data is hexadecimal.
#include <infiniband/mad.h>

#include <array>
#include <cstdio>
#include <string>

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  const auto number = [&](int index) { return std::stoull(argv[index], nullptr, 0); };
  std::array<uint8_t, IB_BM_DATA_SZ> data{};
  const std::string given = argc > 5 ? argv[5] : "";
  for (size_t i = 0; i < given.size() / 2; ++i)
    data.at(i) = std::stoul(given.substr(2 * i, 2), nullptr, 16);

  int management_class = IB_BOARD_MGMT_CLASS;
  ibmad_port* port = mad_rpc_open_port(nullptr, 0, &management_class, 1);
  if (port == nullptr) return 2;
  // A refusal is silence, so one try is counted as one violation.
  mad_rpc_set_retries(port, 1);
  ib_portid_t to{};
  to.lid = static_cast<int>(number(1));
  ib_bm_call_t call{};
  call.method = number(2);
  call.attrid = number(3);
  call.bkey = number(4);
  call.timeout = 2000;
  const bool answered = bm_call_via(data.data(), &to, &call, port) != nullptr;
  mad_rpc_close_port(port);
  if (!answered) return 1;
  for (const uint8_t byte : data) std::printf("%02x", byte);
  std::printf("\n");
  return 0;
}
