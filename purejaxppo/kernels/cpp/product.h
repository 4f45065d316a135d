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
  RowsOf from(Index row, Index column = 0) const { return {data + row * stride + column, stride}; }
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

// What becomes of each vector of a product.
struct Store {
  Rows to;
  void operator()(Index row, Index column, Vec x) const { store(to[row] + column, x); }
};
struct Add {
  Rows to;
  void operator()(Index row, Index column, Vec x) const { add_to(to[row] + column, x); }
};
struct StoreWithBias {
  Rows to;
  const float* bias;
  void operator()(Index row, Index column, Vec x) const {
    store(to[row] + column, x + load(bias + column));
  }
};

// The sums of a block take three quarters of the registers.
constexpr int kBlockRows = 6, kBlockVectors = kRegisters / 8;

// Covers [first, end) by calls of `block(size, start)`, where `size` is a constant power of two.
template <int largest, typename Block>
void in_blocks(Index first, Index end, Block block) {
  for (; first + largest <= end; first += largest) {
    block(std::integral_constant<int, largest>{}, first);
  }
  if constexpr (largest > 1) in_blocks<largest / 2>(first, end, block);
}

// The rows from `row` to `end` of one strip of columns, in blocks of [height, width vectors].
template <int height, int width, typename Emit>
__attribute__((noinline)) void strip_product(Scalars a, ConstRows b, Index depth, Index row,
                                             Index end, Index column, Emit given) {
  for (const Emit emit = given; row < end; row += height) {  // a copy stays in the registers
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
}

// a [rows, depth] · b [depth, columns]. Each vector of the result goes to `emit(row, column, x)`.
template <typename Emit>
void product(Scalars a, ConstRows b, Index rows, Index depth, Index columns, Emit emit) {
  auto strips = [&](auto height, Index first, Index end) {
    // Few rows take wider blocks, as the processor needs eight sums or more to stay busy.
    constexpr int kHeight = decltype(height)::value;
    constexpr int kWidest = kHeight > 2 ? kBlockVectors : kLanes == 16 ? 4 : 8 / kHeight;
    in_blocks<kWidest>(0, ceil_div(columns, kLanes), [&](auto width, Index vector) {
      strip_product<kHeight, decltype(width)::value>(a, b, depth, first, end, vector * kLanes,
                                                     emit);
    });
  };
  Index whole = rows - rows % kBlockRows;
  if (whole) strips(std::integral_constant<int, kBlockRows>{}, 0, whole);
  in_blocks<4>(whole, rows,
               [&](auto height, Index first) { strips(height, first, first + height); });
}

// sums += aᵀ · b, for a [rows, inputs] and b [rows, outputs], by as many rows as stay in the cache.
inline void add_outer_products(ConstRows a, ConstRows b, Index rows, Index inputs, Index outputs,
                               Rows sums) {
  constexpr Index kAtOnce = 64;
  for (Index first = 0; first < rows; first += kAtOnce) {
    Index depth = std::min(kAtOnce, rows - first);
    product(transposed(a.from(first)), b.from(first), inputs, depth, outputs, Add{sums});
  }
}

// The sum of all rows goes to `emit`, as row 0.
template <typename Emit>
void sum_rows(ConstRows x, Index rows, Index columns, Emit emit) {
  static constexpr float kOne = 1;
  product({&kOne, 0, 0}, x, 1, rows, columns, emit);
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

}  // namespace kernels
