#include "tests/model/memory/reference.h"

#include <algorithm>

namespace uhca::test {
namespace {

Range range_of(const u64* word) {
  const auto address = reinterpret_cast<u64>(word);
  return {address, address + sizeof *word};
}

}  // namespace

std::vector<Range> Range::pieces() const {
  std::vector<Range> pieces;
  for (u64 next = start; next < end; next = pieces.back().end) {
    pieces.push_back({next, std::min(end, align_up(next + 1, kPageSize))});
  }
  return pieces;
}

Block& Reference::block_at(u64 address) {
  for (Block& block : blocks) {
    if (block.range.contains(address)) return block;
  }
  throw std::logic_error("the reference has no such address");
}

Bytes Reference::expected(Range range) {
  Block& block = block_at(range.start);
  return Bytes(block.expected).subspan(range.start - block.range.start, range.size());
}

void Reference::store(Range range, u64 seed) {
  fill(range.bytes(), seed);
  fill(expected(range), seed);
}

void Reference::set_protection(Range pages, int protection) {
  for (const Range page : pages.pieces()) {
    protections_.erase(page.start / kPageSize);
    if (protection != kReadAndWrite) protections_[page.start / kPageSize] = protection;
  }
}

bool Reference::is_writable(Range range) const {
  const auto next = protections_.lower_bound(range.start / kPageSize);
  return next == protections_.end() || next->first * kPageSize >= range.end;
}

void Reference::detach(Range range) {
  for (Region& region : regions) {
    for (const Range piece : region.range.pieces()) {
      if (piece.overlaps(range)) region.detached.insert(piece.start / kPageSize);
    }
  }
}

void Reference::make_stale(Range range) {
  for (Region& region : regions) region.stale |= region.range.overlaps(range);
}

void Reference::forget_mapping(Range pages) {
  detach(pages);
  set_protection(pages, kReadAndWrite);
  const Block& whole = block_at(pages.start);
  for (const Range rest : {Range{whole.range.start, pages.start}, {pages.end, whole.range.end}}) {
    if (rest.size() == 0) continue;
    const Bytes bytes = expected(rest);
    blocks.push_back({rest, {bytes.begin(), bytes.end()}, false, whole.spliced});
  }
  blocks.remove_if([&](const Block& block) { return &block == &whole; });
}

void Reference::start_thread(Range range) {
  threads_.emplace_back(word_in_each_page(range.bytes(), -range.start % sizeof(u64)));
}

void Reference::stop_threads(Range range) {
  threads_.remove_if([&](CountingThread& thread) {
    const auto in_range = [&](const u64* word) { return range.overlaps(range_of(word)); };
    if (std::ranges::none_of(thread.words(), in_range)) return false;
    if (const auto result = thread.lost_no_store(); !result) {
      throw std::runtime_error(std::string("a thread's word at ") + result.message());
    }
    const u64 rounds = thread.stop();
    for (const u64* word : thread.words()) {
      std::memcpy(expected(range_of(word)).data(), &rounds, sizeof rounds);
    }
    return true;
  });
}

void Reference::compare(Range piece, const u8* found, const char* what) {
  const u8* wanted = expected(piece).data();
  if (std::memcmp(found, wanted, piece.size()) == 0) return;
  std::array<u8, kPageSize> masked;
  std::memcpy(masked.data(), found, piece.size());
  for (const CountingThread& thread : threads_) {
    for (const u64* word : thread.words()) {
      const Range busy = range_of(word);
      for (u64 at = std::max(busy.start, piece.start); at < std::min(busy.end, piece.end); ++at) {
        masked[at - piece.start] = wanted[at - piece.start];
      }
    }
  }
  if (std::memcmp(masked.data(), wanted, piece.size()) == 0) return;
  const u64 offset = std::mismatch(masked.begin(), masked.end(), wanted).first - masked.begin();
  throw std::runtime_error((testing::Message()
                            << what << " has " << +masked[offset] << " in place of "
                            << +wanted[offset] << " at 0x" << std::hex << piece.start + offset)
                               .GetString());
}

void Reference::compare_readable_memory() {
  for (const Block& block : blocks) {
    for (const Range piece : block.range.pieces()) {
      const auto entry = protections_.find(piece.start / kPageSize);
      if (entry != protections_.end() && entry->second == PROT_NONE) continue;
      compare(piece, piece.pointer(), "the memory");
    }
  }
}

void Reference::unprotect_everything() {
  for (const auto& [page, protection] : protections_) {
    require(mprotect(reinterpret_cast<void*>(page * kPageSize), kPageSize, kReadAndWrite) == 0,
            "mprotect");
  }
  protections_.clear();
}

}  // namespace uhca::test
