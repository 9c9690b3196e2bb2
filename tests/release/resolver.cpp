// Prints the GID to which librdmacm resolves each IP address among its arguments.
#include <arpa/inet.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdio>
#include <span>

int main(int argc, char** argv) {
  for (const char* text : std::span(argv + 1, argc - 1)) {
    const addrinfo numeric{.ai_flags = AI_NUMERICHOST};
    addrinfo* address = nullptr;
    rdma_cm_id* id = nullptr;
    if (getaddrinfo(text, nullptr, &numeric, &address) != 0 ||
        rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0 ||
        rdma_resolve_addr(id, nullptr, address->ai_addr, 10'000) != 0) {
      std::perror(text);
      return 1;
    }
    std::array<char, INET6_ADDRSTRLEN> gid{};
    std::puts(inet_ntop(AF_INET6, &id->route.addr.addr.ibaddr.dgid, gid.data(), gid.size()));
  }
}
