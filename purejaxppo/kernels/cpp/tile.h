// The samples that pass through a network together: few enough to stay in the cache.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace kernels {

// Some columns of a batch [length, width]. Without a memory, each sample is a sequence of length 1.
struct Sequences {
  const int32_t* chosen;  // [count], or null for the first `count`
  Index count, length, width;

  Index samples() const { return count * length; }

  // A memory's product for one step needs a few rows to keep the processor busy.
  Index in_a_tile() const { return std::max<Index>(64 / length, 4); }
  Index tiles() const { return ceil_div(count, in_a_tile()); }
};

// Its rows are [length, sequences].
struct Tile {
  void fill(const Sequences& all, Index first, Index count) {
    sequences = count;
    rows = count * all.length;
    samples.resize(padded(rows));
    places.resize(padded(rows));
    for (Index time = 0; time < all.length; ++time) {
      int32_t *sample = &samples[time * count], *place = &places[time * count];
      int32_t in_batch = time * all.width, in_all = time * all.count + first;
      for (Index i = 0; i < count; ++i) {
        sample[i] = in_batch + (all.chosen ? all.chosen[first + i] : int32_t(first + i));
        place[i] = in_all + i;
      }
    }
    std::fill(samples.begin() + rows, samples.end(), samples[rows - 1]);
    std::fill(places.begin() + rows, places.end(), places[rows - 1]);
  }

  void fill(const Sequences& all, Index number) {
    Index first = number * all.in_a_tile();
    fill(all, first, std::min(all.in_a_tile(), all.count - first));
  }

  Index rows = 0, sequences = 0;
  // Where each row lies in the batch, and among all the chosen. The last fills up its vector.
  std::vector<int32_t> samples, places;
};

}  // namespace kernels
