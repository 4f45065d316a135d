// A matrix of zeros and ones, as the columns of each row's ones. MinAtar's grids are mostly zeros.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "product.h"

namespace kernels {

class Ones {
 public:
  // Each 1 in column i stands for `scales[i]`, unless that is null.
  void clear(Index rows, Index columns, const float* scales) {
    if (Index(columns_.size()) < rows * columns) columns_.resize(rows * columns);
    starts_.assign(1, 0);
    scales_ = scales;
  }

  Index count() const { return starts_.back(); }

  void add_row(const bool* row, Index size) {
    int32_t* next = columns_.data() + count();
    for (Index first = 0; first < size; first += 64) {
      // The last 64 overlap those before them.
      Index start = std::min(first, size - 64);
      uint64_t bits = start < 0 ? few_as_bits(row, size) : as_bits(row + start) >> (first - start);
      for (; bits; bits &= bits - 1) *next++ = first + __builtin_ctzll(bits);
    }
    starts_.push_back(next - columns_.data());
  }

  // Calls `visit(column, value)` for each entry of a row that is not 0.
  template <typename Visit>
  void each(Index row, Visit visit) const {
    const int32_t *one = columns_.data() + starts_[row], *end = columns_.data() + starts_[row + 1];
    if (const float* scales = scales_) {
      for (; one != end; ++one) visit(*one, scales[*one]);
    } else {
      for (; one != end; ++one) visit(*one, 1.0f);
    }
  }

  // this · b, as `product` gives it.
  template <typename Emit>
  void times(ConstRows b, Index columns, Emit emit) const {
    each_block(columns, [&, b, emit](auto width, Index row, Index column) {
      constexpr int kWidth = decltype(width)::value;
      Vec sums[kWidth] = {};
      each(row, [&](Index one, float value) {
        for (int j = 0; j < kWidth; ++j) sums[j] += value * load(b[one] + column + j * kLanes);
      });
      for (int j = 0; j < kWidth; ++j) emit(row, column + j * kLanes, sums[j]);
    });
  }

  // sums += thisᵀ · b
  void add_transposed_times(ConstRows b, Index columns, Rows sums) const {
    each_block(columns, [&, b, sums](auto width, Index row, Index column) {
      constexpr int kWidth = decltype(width)::value;
      Vec terms[kWidth];
      for (int j = 0; j < kWidth; ++j) terms[j] = load(b[row] + column + j * kLanes);
      each(row, [&, to = sums.from(0, column)](Index one, float value) {
        for (int j = 0; j < kWidth; ++j) add_to(to[one] + j * kLanes, value * terms[j]);
      });
    });
  }

 private:
  static uint64_t few_as_bits(const bool* row, Index size) {
    uint64_t bits = 0;
    for (Index i = 0; i < size; ++i) bits |= uint64_t{row[i]} << i;
    return bits;
  }

  static uint64_t as_bits(const bool* sixty_four) {
    uint64_t bits = 0;
#ifdef __AVX2__
    for (int i = 0; i < 64; i += 32) {
      __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(sixty_four + i));
      bits |= uint64_t{uint32_t(_mm256_movemask_epi8(_mm256_slli_epi64(bytes, 7)))} << i;
    }
#else
    for (int i = 0; i < 64; i += 8) {
      uint64_t eight;
      std::memcpy(&eight, sixty_four + i, 8);
      bits |= (eight * 0x0102040810204080 >> 56) << i;  // moves byte k's low bit to bit 56 + k
    }
#endif
    return bits;
  }

  template <typename Block>
  void each_block(Index columns, Block block) const {
    in_blocks<kLanes == 16 ? 4 : 8>(0, ceil_div(columns, kLanes), [&](auto width, Index at) {
      for (size_t row = 0; row + 1 < starts_.size(); ++row) block(width, row, at * kLanes);
    });
  }

  std::vector<int32_t> columns_;
  std::vector<Index> starts_;
  const float* scales_ = nullptr;
};

}  // namespace kernels
