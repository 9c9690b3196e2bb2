// Holds a QP that takes its receives from an SRQ, until its input ends.
#include <infiniband/verbs.h>

#include <cstdio>

int main() {
  ibv_context* context = ibv_open_device(ibv_get_device_list(nullptr)[0]);
  ibv_pd* pd = ibv_alloc_pd(context);
  ibv_cq* cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
  ibv_srq_init_attr srq{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_qp_init_attr qp{.send_cq = cq,
                      .recv_cq = cq,
                      .srq = ibv_create_srq(pd, &srq),
                      .cap = {.max_send_wr = 1},
                      .qp_type = IBV_QPT_RC};
  std::puts(qp.srq != nullptr && ibv_create_qp(pd, &qp) != nullptr ? "ready" : "failed");
  std::fflush(stdout);
  std::getchar();
}
