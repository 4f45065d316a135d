// Matrix products, in blocks that stay in the registers.
#pragma once

#include <algorithm>
#include <type_traits>

#include "simd.h"

namespace kernels {

// Rows of whole vectors.
template <typename T>
struct RowsOf {
  T* data;
  Index stride;

  T* operator[](Index row) const { return data + row * stride; }
  operator RowsOf<const T>() const { return {data, stride}; }
};
using Rows = RowsOf<float>;
using ConstRows = RowsOf<const float>;

// A matrix that is read one number at a time, so that transposing it is free.
struct Scalars {
  const float* data;
  Index row_stride, column_stride;
};
inline Scalars as_is(ConstRows x) { return {x.data, x.stride, 1}; }
inline Scalars transposed(ConstRows x) { return {x.data, 1, x.stride}; }

// The sums of a block take three quarters of the registers.
constexpr int kBlockRows = 6, kBlockVectors = kRegisters / 8;

// Covers [first, end) by calls of `block(size, start)`, where `size` is a compile-time constant.
template <int largest, typename Block>
void in_blocks(Index first, Index end, Block block) {
  for (; first + largest <= end; first += largest) {
    block(std::integral_constant<int, largest>{}, first);
  }
  if constexpr (largest > 1) in_blocks<largest - 1>(first, end, block);
}

template <int height, int width, typename Emit>
__attribute__((noinline)) void block_product(Scalars a, ConstRows b, Index depth, Index row,
                                             Index column, Emit emit) {
  Vec sums[height][width] = {};
  const float *left = a.data + row * a.row_stride, *right = b.data + column;
  for (Index k = 0; k < depth; ++k, left += a.column_stride, right += b.stride) {
    for (int i = 0; i < height; ++i) {
      for (int j = 0; j < width; ++j) {
        sums[i][j] += left[i * a.row_stride] * load(right + j * kLanes);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < height; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < width; ++j) emit(row + i, column + j * kLanes, sums[i][j]);
  }
}

// a [rows, depth] · b [depth, columns]. Each vector of the result goes to `emit(row, column, x)`.
template <typename Emit>
void product(Scalars a, ConstRows b, Index rows, Index depth, Index columns, Emit emit) {
  in_blocks<kBlockVectors>(0, ceil_div(columns, kLanes), [&](auto width, Index vector) {
    in_blocks<kBlockRows>(0, rows, [&](auto height, Index row) {
      block_product<decltype(height)::value, decltype(width)::value>(a, b, depth, row,
                                                                     vector * kLanes, emit);
    });
  });
}

// Lane i gets the dot product of a[first + i] and b. Lanes past `rows` repeat the last row.
inline Vec dot_products(ConstRows a, Index first, Index rows, const float* b, Index depth) {
  Vec sums[kLanes] = {};
  for (Index k = 0; k < depth; k += kLanes) {
    for (int i = 0; i < kLanes; ++i) {
      sums[i] += load(a[std::min(first + i, rows - 1)] + k) * load(b + k);
    }
  }
  return sum_each([&](int i) { return sums[i]; });
}

// A matrix of zeros and ones, as the columns of each row's ones. MinAtar's grids are mostly zeros.
class Ones {
 public:
  void clear(Index rows, Index columns) {
    columns_.resize(rows * columns);
    starts_.assign(1, 0);
  }

  Index count() const { return starts_.back(); }

  void add_row(const bool* row, Index size) {
    int32_t* next = columns_.data() + count();
    Index first = 0;
    for (; first + 64 <= size; first += 64) {
      for (uint64_t bits = as_bits(row + first); bits; bits &= bits - 1) {
        *next++ = first + __builtin_ctzll(bits);
      }
    }
    for (; first < size; ++first) {
      *next = first;
      next += row[first];
    }
    starts_.push_back(next - columns_.data());
  }

  // this · b, as `product` gives it.
  template <typename Emit>
  void times(ConstRows b, Index columns, Emit emit) const {
    each_block(columns, [=](auto width, Index row, Index column, auto* one, auto* end) {
      Vec sums[width] = {};
      for (; one != end; ++one) {
        for (int j = 0; j < width; ++j) sums[j] += load(b[*one] + column + j * kLanes);
      }
      for (int j = 0; j < width; ++j) emit(row, column + j * kLanes, sums[j]);
    });
  }

  // sums += thisᵀ · b
  void add_transposed_times(ConstRows b, Index columns, Rows sums) const {
    each_block(columns, [=](auto width, Index row, Index column, auto* one, auto* end) {
      Vec terms[width];
      for (int j = 0; j < width; ++j) terms[j] = load(b[row] + column + j * kLanes);
      for (; one != end; ++one) {
        float* to = sums[*one] + column;
        for (int j = 0; j < width; ++j) add_to(to + j * kLanes, terms[j]);
      }
    });
  }

 private:
  static uint64_t as_bits(const bool* sixty_four) {
    uint64_t bits = 0, eight;
    for (int i = 0; i < 64; i += 8) {
      std::memcpy(&eight, sixty_four + i, 8);
      bits |= (eight * 0x0102040810204080 >> 56) << i;  // moves byte k's low bit to bit 56 + k
    }
    return bits;
  }

  template <typename Block>
  void each_block(Index columns, Block block) const {
    in_blocks<kLanes == 16 ? 4 : 8>(0, ceil_div(columns, kLanes), [&](auto width, Index at) {
      for (size_t row = 0; row + 1 < starts_.size(); ++row) {
        const int32_t* ones = columns_.data();
        block(width, row, at * kLanes, ones + starts_[row], ones + starts_[row + 1]);
      }
    });
  }

  std::vector<int32_t> columns_;
  std::vector<Index> starts_;
};

}  // namespace kernels
