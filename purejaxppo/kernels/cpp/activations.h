// The activations of `Config`, as Flax defines them, each with its derivative.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "layer.h"

namespace kernels {

enum class Activation { kTanh, kRelu, kLeakyRelu, kElu, kSilu, kGelu };

inline Activation activation_named(std::string_view name) {
  if (name == "tanh") return Activation::kTanh;
  if (name == "relu") return Activation::kRelu;
  if (name == "leaky_relu") return Activation::kLeakyRelu;
  if (name == "elu") return Activation::kElu;
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  throw std::invalid_argument("There is no native activation " + std::string(name));
}

struct Activated {
  Vec value, slope;
};

// x σ(u), where u depends on x.
inline Activated gated(Vec x, Vec u, Vec u_slope) {
  Vec gate = sigmoid(u);
  return {x * gate, gate + x * gate * (1 - gate) * u_slope};
}

// Calls `use(f)`, where `f(x)` gives an `Activated`. Every f(0) is 0, so padding stays zeros.
template <typename Use>
void with_activation(Activation kind, Use use) {
  switch (kind) {
    case Activation::kTanh:
      return use([](Vec x) {
        Vec y = tanh(x);
        return Activated{y, 1 - y * y};
      });
    case Activation::kRelu:
      return use([](Vec x) { return Activated{x < 0 ? Vec{} : x, x > 0 ? splat(1) : Vec{}}; });
    case Activation::kLeakyRelu:
      return use([](Vec x) {
        Vec slope = x >= 0 ? splat(1) : splat(0.01f);
        return Activated{slope * x, slope};
      });
    case Activation::kElu:
      return use([](Vec x) {
        Vec slope = x > 0 ? splat(1) : exp(x);
        return Activated{x > 0 ? x : slope - 1, slope};
      });
    case Activation::kSilu:
      return use([](Vec x) { return gated(x, x, splat(1)); });
    case Activation::kGelu:  // Flax's is the tanh form, and ½(1 + tanh u) = σ(2u)
      return use([](Vec x) {
        constexpr float kScale = 1.59576912f, kCubic = 0.044715f * kScale;  // 2√(2/π)
        return gated(x, x * (kScale + kCubic * x * x), kScale + 3 * kCubic * x * x);
      });
  }
}

// y = f(x), in place.
class Activate : public Layer {
 public:
  Activate(Activation kind, Index size) : kind_(kind), size_(size) {}

  Values forward(Pass& pass, Values x) override {
    // Acting needs no slopes, so all rows write theirs to one.
    Rows slopes = pass.gradient ? pass.take(pass.rows, size_) : Rows{pass.take(1, size_).data, 0};
    with_activation(kind_, [x = Rows(x), slopes, rows = pass.rows, size = size_](auto f) {
      each_vector(rows, size, [=](Index row, Index column) {
        Activated found = f(load(x[row] + column));
        store(x[row] + column, found.value);
        store(slopes[row] + column, found.slope);
      });
    });
    return {x, slopes};
  }

  void backward(Pass&) override {}  // the layer above has applied the slopes

 private:
  Activation kind_;
  Index size_;
};

}  // namespace kernels
