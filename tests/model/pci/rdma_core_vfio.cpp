// rdma-core's own VFIO driver opens the card whose PCI address is given, and registers memory.
#include <infiniband/mlx5dv.h>

#include <array>
#include <cstdio>

namespace {

int failed(const char* step) {
  std::perror(step);
  return 1;
}

std::array<char, 100'000> memory;

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return failed("usage: rdma_core_vfio BDF");
  mlx5dv_vfio_context_attr attr{.pci_name = argv[1]};
  ibv_device** devices = mlx5dv_get_vfio_device_list(&attr);
  if (devices == nullptr) return failed("mlx5dv_get_vfio_device_list");
  ibv_context* context = ibv_open_device(devices[0]);
  if (context == nullptr) return failed("ibv_open_device");
  ibv_pd* pd = ibv_alloc_pd(context);
  if (pd == nullptr) return failed("ibv_alloc_pd");
  ibv_mr* mr = ibv_reg_mr(pd, memory.data(), memory.size(),
                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
  if (mr == nullptr) return failed("ibv_reg_mr");
  if (ibv_dereg_mr(mr) != 0 || ibv_dealloc_pd(pd) != 0 || ibv_close_device(context) != 0) {
    return failed("closing");
  }
  ibv_free_device_list(devices);
  return 0;
}
