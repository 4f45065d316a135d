// One step of each kind of memory, for a vector of its units: the twins of `networks/recurrent.py`.
//
// A cell has `kGates` sums. The inputs feed the first of them, by the arrays of `kInputs`, and the
// last output feeds the last of them, by those of `kFeedback`. The output is the last state.
//
// `forward` may leave in `gates` what `backward` needs. That replaces them by the loss's derivative
// in the sums, and `delta`, the derivative in the new states, by that in the old ones.
#pragma once

#include <array>

#include "simd.h"

namespace kernels {

template <size_t size>
using Names = std::array<const char*, size>;

// Flax's `GRUCell`: n = tanh(xWₙ + bₙ + r ⊙ m), with m = hUₙ + bₘ, and h′ = (1 - z) ⊙ n + z ⊙ h.
struct Gru {
  enum { kN, kR, kZ, kM, kGates };
  static constexpr int kStates = 1;
  static constexpr Names<3> kInputs{"in", "ir", "iz"}, kFeedback{"hr", "hz", "hn"};
  static constexpr Names<kGates> kBiases{"in", "ir", "iz", "hn"};

  static void forward(Vec* gates, const Vec* before, Vec* after) {
    Vec r = gates[kR] = sigmoid(gates[kR]), z = gates[kZ] = sigmoid(gates[kZ]);
    Vec n = gates[kN] = tanh(gates[kN] + r * gates[kM]);
    after[0] = (1 - z) * n + z * before[0];
  }

  static void backward(Vec* gates, const Vec* before, Vec* delta) {
    Vec n = gates[kN], r = gates[kR], z = gates[kZ], m = gates[kM];
    gates[kN] = delta[0] * (1 - z) * (1 - n * n);
    gates[kR] = gates[kN] * m * r * (1 - r);
    gates[kZ] = delta[0] * (before[0] - n) * z * (1 - z);
    gates[kM] = gates[kN] * r;
    delta[0] *= z;
  }
};

// Flax's `OptimizedLSTMCell`: c′ = f ⊙ c + i ⊙ g, and h′ = o ⊙ tanh c′.
struct Lstm {
  enum { kI, kF, kG, kO, kGates };
  static constexpr int kStates = 2;
  static constexpr Names<4> kInputs{"ii", "if", "ig", "io"}, kFeedback{"hi", "hf", "hg", "ho"};
  static constexpr Names<kGates> kBiases = kFeedback;

  static void forward(Vec* gates, const Vec* before, Vec* after) {
    for (int gate : {kI, kF, kO}) gates[gate] = sigmoid(gates[gate]);
    gates[kG] = tanh(gates[kG]);
    after[0] = gates[kF] * before[0] + gates[kI] * gates[kG];
    after[1] = gates[kO] * tanh(after[0]);
  }

  static void backward(Vec* gates, const Vec* before, Vec* delta) {
    Vec i = gates[kI], f = gates[kF], g = gates[kG], o = gates[kO];
    Vec squashed = tanh(f * before[0] + i * g);
    Vec by_c = delta[0] + delta[1] * o * (1 - squashed * squashed);
    gates[kI] = by_c * g * i * (1 - i);
    gates[kF] = by_c * before[0] * f * (1 - f);
    gates[kG] = by_c * i * (1 - g * g);
    gates[kO] = delta[1] * squashed * o * (1 - o);
    delta[0] = by_c * f;
    delta[1] = Vec{};
  }
};

// The minimal GRU (arXiv 2410.01201): h′ = (1 - z) ⊙ h + z ⊙ c, where z and c read x alone.
struct MinGru {
  enum { kZ, kC, kGates };
  static constexpr int kStates = 1;
  static constexpr Names<kGates> kInputs{"gate", "candidate"}, kBiases = kInputs;
  static constexpr Names<0> kFeedback{};

  static void forward(Vec* gates, const Vec* before, Vec* after) {
    Vec z = gates[kZ] = sigmoid(gates[kZ]);
    after[0] = (1 - z) * before[0] + z * gates[kC];
  }

  static void backward(Vec* gates, const Vec* before, Vec* delta) {
    Vec z = gates[kZ];
    gates[kZ] = delta[0] * (gates[kC] - before[0]) * z * (1 - z);
    gates[kC] = delta[0] * z;
    delta[0] *= 1 - z;
  }
};

}  // namespace kernels
