#include "verbs/datapath/directory.h"

#include <sys/mman.h>

#include <cstring>
#include <new>

#include "base/sparse_memory.h"

namespace uhca::verbs {
namespace {

// Calls `visit(word's offset, first byte in it, bytes done, bytes in it)` for each word of a range.
template <class Visit>
void for_each_word(u64 offset, size_t size, Visit visit) {
  for (size_t done = 0; done < size;) {
    const u64 word = align_down(offset + done, sizeof(u32));
    const size_t skip = offset + done - word;
    const size_t count = std::min(sizeof(u32) - skip, size - done);
    visit(word, skip, done, count);
    done += count;
  }
}

}  // namespace

QueueDirectory::QueueDirectory() {
  u8* memory = map_sparse(kMappedBytes);
  if (memory == nullptr) throw std::bad_alloc();
  madvise(memory, kMappedBytes, MADV_NOHUGEPAGE);
  entries_.reset(reinterpret_cast<Entry*>(memory));
}

void QueueDirectory::Unmap::operator()(Entry* entries) const { munmap(entries, kMappedBytes); }

Result<u32> QueueDirectory::add(Side send, Side receive, bool raw_wqes) {
  const std::lock_guard lock(mutex_);
  u32 index = used_;
  if (!free_.empty()) {
    index = free_.back();
    free_.pop_back();
  } else if (index == kCapacity) {
    return fail(ENOMEM, "a context holds at most {} QPs and XRC SRQs", kCapacity);
  } else {
    ++used_;
  }
  if (raw_wqes) store(kCapacity + index, {std::exchange(send.queue, nullptr)}, {});
  store(index, send, receive);
  return index;
}

void QueueDirectory::hide(u32 user_index) {
  for (const CompletionQueue*& cq : entries_[user_index].cqs) std::atomic_ref(cq).store(nullptr);
}

void QueueDirectory::remove(u32 user_index) {
  const std::lock_guard lock(mutex_);
  store(user_index, {}, {});
  if (find_raw_sender(user_index) != nullptr) store(kCapacity + user_index, {}, {});
  free_.push_back(user_index);
}

void QueueDirectory::store(u32 user_index, Side send, Side receive) {
  Entry& entry = entries_[user_index];
  for (const bool receives : {false, true}) {
    const Side& side = receives ? receive : send;
    std::atomic_ref(entry.queues[receives]).store(side.queue);
    std::atomic_ref(entry.cqs[receives]).store(side.cq);
  }
}

KeyDirectory::~KeyDirectory() {
  for (const std::atomic<Entry*>& chunk : chunks_) delete[] chunk.load();
}

KeyDirectory::Entry& KeyDirectory::entry_of(u32 key) {
  std::atomic<Entry*>& home = chunks_[key >> (8 + kLogChunk)];
  Entry* chunk = home.load();
  if (chunk == nullptr) {
    auto fresh = std::make_unique<Entry[]>(1 << kLogChunk);
    if (home.compare_exchange_strong(chunk, fresh.get())) chunk = fresh.release();
  }
  return chunk[(key >> 8) % (1 << kLogChunk)];
}

void KeyDirectory::add(u32 key, u64 start, u64 length, Place place) {
  Entry& entry = entry_of(key);
  entry.key = key;
  entry.backing = place.backing;
  entry.address = place.address;
  entry.start = start;
  entry.length = length;
}

void KeyDirectory::set_length(u32 key, u64 length) { entry_of(key).length = length; }

void KeyDirectory::write_elsewhere(Place place, ConstBytes data) const {
  if (place.backing == Backing::kDevice) write_bar(*bus_, place.address, data);
}

void write_bar(hw::Bus& bus, u64 offset, ConstBytes data) {
  for_each_word(offset, data.size(), [&](u64 word, size_t skip, size_t done, size_t count) {
    std::array<u8, sizeof(u32)> bytes{};
    if (count < bytes.size()) store_be<u32>(bytes.data(), bus.read32(word));
    std::memcpy(&bytes[skip], &data[done], count);
    bus.write32(word, load_be<u32>(bytes.data()));
  });
}

void read_bar(hw::Bus& bus, u64 offset, Bytes data) {
  for_each_word(offset, data.size(), [&](u64 word, size_t skip, size_t done, size_t count) {
    std::array<u8, sizeof(u32)> bytes;
    store_be<u32>(bytes.data(), bus.read32(word));
    std::memcpy(&data[done], &bytes[skip], count);
  });
}

}  // namespace uhca::verbs
