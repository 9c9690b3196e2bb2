// usage: own_agent CLASS
// Serves Gets of a class as a program on a host may, and answers each with bytes of 0xee.
#include <infiniband/mad.h>
#include <infiniband/umad.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <string>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int port = umad_open_port(nullptr, 0);
  std::array<long, 16 / sizeof(long)> methods{1L << IB_MAD_METHOD_GET};
  const int agent = umad_register(port, std::stoi(argv[1]), 1, 0, methods.data());
  if (agent < 0) return 1;
  std::puts("serving");
  std::fflush(stdout);
  alignas(8) std::array<char, 512> record{};
  for (int length = IB_MAD_SIZE; umad_recv(port, record.data(), &length, -1) >= 0;) {
    auto* mad = static_cast<char*>(umad_get_mad(record.data()));
    mad_set_field(mad, 0, IB_MAD_RESPONSE_F, 1);
    std::memset(mad + IB_BM_BKEY_OFFS, 0xee, IB_BM_BKEY_AND_DATA_SZ);
    if (umad_send(port, agent, record.data(), IB_MAD_SIZE, 0, 0) < 0) return 1;
  }
  return 0;
}
