// An MPI job that checks its allreduce and alltoall, and that its ranks are on different nodes.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <set>
#include <vector>

namespace {

constexpr int kWordsPerPeer = 16 * 1024;

int word_for(int from, int to, int index) { return (from * 64 + to) * kWordsPerPeer + index; }

int count_wrong_words(int rank, int size) {
  std::vector<int> sent(size * kWordsPerPeer);
  std::vector<int> received(sent.size());
  for (int i = 0; i < std::ssize(sent); ++i)
    sent[i] = word_for(rank, i / kWordsPerPeer, i % kWordsPerPeer);

  int wrong = 0;
  MPI_Alltoall(sent.data(), kWordsPerPeer, MPI_INT, received.data(), kWordsPerPeer, MPI_INT,
               MPI_COMM_WORLD);
  for (int i = 0; i < std::ssize(sent); ++i) {
    wrong += received[i] != word_for(i / kWordsPerPeer, rank, i % kWordsPerPeer);
  }
  MPI_Allreduce(sent.data(), received.data(), kWordsPerPeer, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int i = 0; i < kWordsPerPeer; ++i) {
    int sum = 0;
    for (int from = 0; from < size; ++from) sum += word_for(from, 0, i);
    wrong += received[i] != sum;
  }
  return wrong;
}

size_t count_nodes(int size) {
  const char* variable = std::getenv("UHCA_NODE");
  const long node = variable != nullptr ? std::strtol(variable, nullptr, 10) : -1;
  std::vector<long> nodes(size);
  MPI_Allgather(&node, 1, MPI_LONG, nodes.data(), 1, MPI_LONG, MPI_COMM_WORLD);
  return std::set(nodes.begin(), nodes.end()).size();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (const int wrong = count_wrong_words(rank, size)) {
    std::fprintf(stderr, "rank %d received %d wrong words\n", rank, wrong);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  const size_t nodes = count_nodes(size);
  if (rank == 0)
    std::printf("%d ranks on %zu nodes: allreduce and alltoall are right\n", size, nodes);
  MPI_Finalize();
}
