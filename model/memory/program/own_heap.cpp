#include "model/memory/program/own_heap.h"

#include <array>
#include <bit>
#include <utility>

#include "base/sparse_memory.h"

namespace uhca::model {
namespace {

constexpr size_t kSlabBytes = size_t{16} << 20;
constexpr size_t kReservedBytes = kSlabBytes / 2;

// Blocks have sizes that are powers of two. A free one holds the address of the next of its size.
constinit std::array<void*, 64> free_blocks{};
constinit Bytes slab;

u32 log_block_bytes(size_t size) { return std::bit_width(std::max<size_t>(size, 16) - 1); }

bool has_room(size_t size) {
  if (slab.size() >= size) return true;
  size = std::max(size, kSlabBytes);
  u8* memory = map_sparse(size);
  if (memory != nullptr) slab = {memory, size};
  return memory != nullptr;
}

}  // namespace

void* take_own_memory(size_t size) {
  void*& first = free_blocks[log_block_bytes(size)];
  if (first != nullptr) return std::exchange(first, *static_cast<void**>(first));
  size = size_t{1} << log_block_bytes(size);
  if (!has_room(size)) throw std::bad_alloc();
  return std::exchange(slab, slab.subspan(size)).data();
}

void return_own_memory(void* memory, size_t size) {
  *static_cast<void**>(memory) = std::exchange(free_blocks[log_block_bytes(size)], memory);
}

bool reserve_own_memory() { return has_room(kReservedBytes); }

void abandon_free_own_memory() {
  free_blocks = {};
  slab = {};
}

}  // namespace uhca::model
