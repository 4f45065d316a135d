// Vectors of floats, as wide as the instruction set that this is compiled for.
//
// These are GCC's and Clang's vector extensions: operators work lane by lane, a comparison gives a
// `Mask`, and `mask ? a : b` selects. Every function passes a NaN on, as JAX's does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace kernels {

using Index = std::ptrdiff_t;

#if defined(__AVX512F__)
constexpr Index kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr Index kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr Index kLanes = 4, kRegisters = 32;
#else
constexpr Index kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Mask = Ints;  // all ones where true

constexpr Index ceil_div(Index x, Index divisor) { return (x + divisor - 1) / divisor; }
constexpr Index round_up(Index x, Index multiple) { return ceil_div(x, multiple) * multiple; }
constexpr Index padded(Index size) { return round_up(size, kLanes); }

// Memory

inline Vec load(const float* from) {
  Vec x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

inline void store(float* to, Vec x) { std::memcpy(to, &x, sizeof x); }
inline void add_to(float* to, Vec x) { store(to, load(to) + x); }
inline Vec splat(float x) { return x - Vec{}; }

// A few floats are not worth a call to the library.
inline void copy(const float* from, Index size, float* to) {
  if (size >= 4 && size <= 8) {
    std::memcpy(to, from, 16);
    std::memcpy(to + size - 4, from + size - 4, 16);
  } else {
    std::memcpy(to, from, 4 * size);
  }
}

// Lane i gets data[rows[i] * stride].
template <typename T>
Vec gather(const T* data, Ints rows, Index stride = 1) {
  Vec x{};
  for (int i = 0; i < kLanes; ++i) x[i] = static_cast<float>(data[rows[i] * stride]);
  return x;
}

constexpr Index kLine = 16;  // floats in a cache line

// Whole cache lines, and never a large power of two: rows that far apart evict each other.
constexpr Index stride_for(Index columns) {
  Index stride = round_up(columns, kLine);
  return stride % 128 ? stride : stride + kLine;
}

// Floats that begin on a cache line, and start as zeros.
class Floats {
 public:
  explicit Floats(Index size = 0) : lines_(ceil_div(size, kLine)) {}
  Index size() const { return lines_.size() * kLine; }
  float* data() { return reinterpret_cast<float*>(lines_.data()); }

 private:
  struct alignas(4 * kLine) Line {
    float numbers[kLine];
  };
  std::vector<Line> lines_;
};

// Across lanes

template <int first, int... lane>
Vec every_other(Vec a, Vec b, std::integer_sequence<int, lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (first + 2 * lane)...);
#else
  return __builtin_shuffle(a, b, Ints{(first + 2 * lane)...});
#endif
}

// The even or the odd lanes of `a`, and then those of `b`.
constexpr std::make_integer_sequence<int, kLanes> kEachLane;
inline Vec evens(Vec a, Vec b) { return every_other<0>(a, b, kEachLane); }
inline Vec odds(Vec a, Vec b) { return every_other<1>(a, b, kEachLane); }

// True in the first `count` lanes.
inline Mask first_lanes(Index count) {
  Ints lane{};
  for (int i = 0; i < kLanes; ++i) lane[i] = i;
  return lane < int32_t(count);
}

inline float sum(Vec x) {
  for (int left = kLanes; left > 1; left /= 2) x = evens(x, x) + odds(x, x);
  return x[0];
}

// Lane i gets the sum of all lanes of `row(first + i)`.
template <int count = kLanes, typename Row>
Vec sum_each(Row row, int first = 0) {
  if constexpr (count == 1) {
    return row(first);
  } else {
    Vec a = sum_each<count / 2>(row, first), b = sum_each<count / 2>(row, first + count / 2);
    return evens(a, b) + odds(a, b);
  }
}

// Of a square with `kLanes` rows.
inline void transpose(const float* from, Index from_stride, float* to, Index to_stride) {
  Vec rows[kLanes], next[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = load(from + i * from_stride);
  for (int left = kLanes; left > 1; left /= 2) {
    for (int i = 0; i < kLanes / 2; ++i) {
      next[i] = evens(rows[2 * i], rows[2 * i + 1]);
      next[i + kLanes / 2] = odds(rows[2 * i], rows[2 * i + 1]);
    }
    for (int i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
  for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, rows[i]);
}

// Lane by lane

inline Vec abs(Vec x) { return (Vec)((Ints)x & INT32_MAX); }

inline Vec clip(Vec x, Vec low, Vec high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

inline Vec clip(Vec x, float low, float high) { return clip(x, splat(low), splat(high)); }

inline Vec sqrt(Vec x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
}

// c₀ + c₁x + c₂x² + ...
template <typename... Rest>
Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return first + x * polynomial(x, rest...);
  }
}

// eˣ = 2ⁿeʳ, with |r| ≤ ½ ln 2. It is exactly 0 under -87, and infinite where a float overflows.
inline Vec exp(Vec x) {
  constexpr float kRounder = 3 << 22;  // a sum with this holds the nearest integer in its low bits
  x = clip(x, -87.0f, 89.0f);
  Vec rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, the first one exact
  Vec series =
      polynomial(r, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720, 1.f / 5040);
  Vec half_power = (Vec)((((Ints)rounded + 126) & 0xFF) << 23);  // 2¹²⁸ itself is no float
  return 2 * series * half_power;
}

// For x ≥ 1: log x = n ln 2 + 2 artanh s, with x = 2ⁿm, m in [√½, √2) and s = (m - 1) / (m + 1).
inline Vec log(Vec x) {
  Ints n = (((Ints)x & INT32_MAX) - (Ints)splat(0.70710678f)) >> 23;
  Vec m = (Vec)((Ints)x - (n << 23)), s = (m - 1) / (m + 1);
  Vec series = s * polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  return __builtin_convertvector(n, Vec) * 0.69314718f + series + (x - x);
}

// A minimax fit on [-9, 9], with a relative error of 2e-8 before rounding. Beyond, it is exactly
// ±1: with any slope left there, a huge input would make a huge gradient.
inline Vec tanh(Vec x) {
  Vec square = x * x, sign = (Vec)(((Ints)x & INT32_MIN) | (Ints)splat(1));
  Vec above = polynomial(square, 1.f, 0.133839803f, 3.49899615e-3f, 2.0661264e-5f, 1.34198242e-8f);
  Vec below = polynomial(square, 1.f, 0.467173018f, 2.58902067e-2f, 3.2910385e-4f, 7.80473025e-7f);
  return square >= 81 ? sign : x * above / below;
}

inline Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

}  // namespace kernels
