// Each rank of an OpenSHMEM job puts a word to the next, fences, and gets it back.
#include <shmem.h>

#include <cstdio>

int main() {
  shmem_init();
  const int rank = shmem_my_pe();
  const int next = (rank + 1) % shmem_n_pes();
  auto* word = static_cast<long*>(shmem_calloc(1, sizeof(long)));
  shmem_barrier_all();  // Open MPI 4 clears the memory after the barrier of its allocation.
  int wrong = 0;
  for (long round = 1; round <= 20; ++round) {
    const long value = round * 1000 + rank;
    shmem_long_p(word, value, next);
    shmem_fence();
    wrong += shmem_long_g(word, next) != value ? 1 : 0;
  }
  shmem_barrier_all();
  std::printf("rank %d: %d wrong, and it holds %ld\n", rank, wrong, *word);
  shmem_finalize();
  return wrong;
}
