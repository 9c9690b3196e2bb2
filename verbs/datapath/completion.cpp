#include "verbs/datapath/completion.h"

namespace uhca::verbs {
namespace {

ibv_wc_status status_of(u8 syndrome) {
  static constexpr std::array<std::pair<u8, ibv_wc_status>, 13> kStatuses = {{
      {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR},
      {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR},
      {MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR},
      {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR},
      {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR},
      {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR},
      {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
      {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR},
  }};
  for (const auto& [known, status] : kStatuses) {
    if (known == syndrome) return status;
  }
  return IBV_WC_GENERAL_ERR;
}

}  // namespace

void describe_failure(const mlx5_cqe64& cqe, bool receive, ibv_wc& wc) {
  mlx5_err_cqe error;
  std::memcpy(&error, &cqe, sizeof error);
  const u32 opcode = error.op_own >> 4;
  const bool is_error = opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR;
  const u32 word = big_endian(error.s_wqe_opcode_qpn);
  wc = {};
  wc.qp_num = word & 0xffffff;
  wc.status = is_error ? status_of(error.syndrome) : IBV_WC_GENERAL_ERR;
  wc.vendor_err = is_error ? error.vendor_err_synd : 0;
  wc.opcode = receive ? IBV_WC_RECV : kSendCompletions[(word >> 24) % 32].opcode;
}

void describe_frame(const WorkQueue& queue, const mlx5_cqe64& cqe, u8 op_own, ibv_wc& wc) {
  constexpr u8 kBothRight = MLX5_CQE_L3_OK | MLX5_CQE_L4_OK;
  if (is_good_receive(op_own)) {
    // The flag is defined for IPv4 alone.
    const bool checked = (cqe.hds_ip_ext & kBothRight) == kBothRight &&
                         (cqe.l4_hdr_type_etc >> 2 & 3) == MLX5_CQE_L3_HDR_TYPE_IPV4;
    wc = {.opcode = IBV_WC_RECV,
          .byte_len = big_endian(cqe.byte_cnt),
          .wc_flags = checked ? u32{IBV_WC_IP_CSUM_OK} : 0};
  } else {
    describe_failure(cqe, true, wc);
  }
  wc.qp_num = queue.number();  // The CQE has the RQ's number, which the program does not know.
}

}  // namespace uhca::verbs
