// usage: mpi_check [hosts]
// An MPI job that checks its allreduce and alltoall, and that its ranks are on different nodes.
// With `hosts` it also checks one-sided operations, and prints what MPI believes of the ranks'
// hosts.
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <numeric>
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

// This is each rank's window.
struct Exposed {
  std::array<int, kWordsPerPeer> put;
  std::array<int, kWordsPerPeer> got;
  int sum;
  int tickets;
};

// Each rank puts to and gets from the rank that is half the job away, and adds to rank 0's words.
int count_wrong_in_window(MPI_Win window, Exposed& own, int rank, int size) {
  const int target = (rank + size / 2) % size;
  const int origin = (rank + size - size / 2) % size;
  std::vector<int> sent(kWordsPerPeer);
  std::vector<int> fetched(kWordsPerPeer);
  own = {};
  std::iota(sent.begin(), sent.end(), word_for(rank, target, 0));
  std::iota(own.got.begin(), own.got.end(), word_for(rank, rank, 0));
  const int addend = rank + 1;
  const int one = 1;
  int ticket = -1;

  MPI_Win_fence(0, window);
  MPI_Put(sent.data(), kWordsPerPeer, MPI_INT, target, offsetof(Exposed, put), kWordsPerPeer,
          MPI_INT, window);
  MPI_Get(fetched.data(), kWordsPerPeer, MPI_INT, target, offsetof(Exposed, got), kWordsPerPeer,
          MPI_INT, window);
  MPI_Accumulate(&addend, 1, MPI_INT, 0, offsetof(Exposed, sum), 1, MPI_INT, MPI_SUM, window);
  MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, offsetof(Exposed, tickets), MPI_SUM, window);
  MPI_Win_fence(0, window);

  int wrong = 0;
  for (int i = 0; i < kWordsPerPeer; ++i) {
    wrong += own.put[i] != word_for(origin, rank, i);
    wrong += fetched[i] != word_for(target, target, i);
  }
  if (rank == 0) wrong += (own.sum != size * (size + 1) / 2) + (own.tickets != size);
  std::vector<int> tickets(size);
  MPI_Allgather(&ticket, 1, MPI_INT, tickets.data(), 1, MPI_INT, MPI_COMM_WORLD);
  std::ranges::sort(tickets);
  for (int i = 0; i < size; ++i) wrong += tickets[i] != i;
  MPI_Win_free(&window);
  return wrong;
}

int count_wrong_one_sided(int rank, int size) {
  MPI_Win window{};
  std::vector<Exposed> created(1);
  MPI_Win_create(created.data(), sizeof(Exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const int wrong = count_wrong_in_window(window, created[0], rank, size);
  Exposed* allocated = nullptr;
  MPI_Win_allocate(sizeof(Exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   static_cast<void*>(&allocated), &window);
  return wrong + count_wrong_in_window(window, *allocated, rank, size);
}

void print_hosts(int rank, int size) {
  struct Host {
    int neighbours = 0;
    std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  } own;
  MPI_Comm shared{};
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &shared);
  MPI_Comm_size(shared, &own.neighbours);
  MPI_Comm_free(&shared);
  int length = 0;
  MPI_Get_processor_name(own.name.data(), &length);
  std::vector<Host> hosts(size);
  MPI_Gather(&own, sizeof own, MPI_BYTE, hosts.data(), sizeof own, MPI_BYTE, 0, MPI_COMM_WORLD);
  if (rank != 0) return;
  for (const Host& host : hosts) std::printf("%d on %s\n", host.neighbours, host.name.data());
}

void require_none(int wrong, int rank, const char* operations) {
  if (wrong == 0) return;
  std::fprintf(stderr, "rank %d has %d wrong words after %s\n", rank, wrong, operations);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require_none(count_wrong_words(rank, size), rank, "the collectives");
  const size_t nodes = count_nodes(size);
  if (rank == 0)
    std::printf("%d ranks on %zu nodes: allreduce and alltoall are right\n", size, nodes);
  if (argc > 1) {
    require_none(count_wrong_one_sided(rank, size), rank, "the one-sided operations");
    if (rank == 0) std::puts("the one-sided operations are right");
    print_hosts(rank, size);
  }
  MPI_Finalize();
}
