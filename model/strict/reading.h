// Looking at the memory that a request names, through its keys, as the card would find it.
#pragma once

#include "model/memory/buffer.h"

namespace uhca::model {

struct Reading {
  enum class Outcome : u8 {
    kPresent,
    kUnmapped,  // Part of it has been unmapped or replaced since it was registered.
    kNoRight,   // A key lacks the accessor's right.
    kUnknown,   // A key is bad in another way, or this process cannot read the memory just now.
  };

  Outcome outcome = Outcome::kUnknown;
  u64 digest = 0;
};

// Checks that all of a list's memory is there, and reads none of it.
Reading::Outcome probe(Worker& worker, const Accessor& accessor,
                       std::span<const mlx5_wqe_data_seg> segments);

// Does the same for memory of this process, and digests its bytes.
Reading digest(Worker& worker, const Accessor& accessor,
               std::span<const mlx5_wqe_data_seg> segments);

}  // namespace uhca::model
