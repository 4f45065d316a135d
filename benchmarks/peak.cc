// Nothing but float32 multiply-adds, in the widest vectors that the processor has.

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;  // enough to hide the latency, and few enough to stay in registers
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// Takes each x to ax + b, `turns` times. Returns the FLOP, and leaves the sum of all in `total`.
extern "C" double multiply_add(long turns, float a, float b, float* total) {
  Vector chains[kChains], factor = Vector{} + a;
  for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + static_cast<float>(i);
  for (long turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 24
    for (Vector& chain : chains) chain = chain * factor + b;
  }
  *total = 0;
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < kLanes; ++lane) *total += chain[lane];
  }
  return 2.0 * kLanes * kChains * turns;
}
