// A network's forward and backward pass, over a tile of samples that stays in the cache.
#pragma once

#include "activations.h"
#include "layout.h"
#include "product.h"

namespace kernels {

constexpr Index kTileRows = 64;

// What a network sees, as [samples, inputs]. One of the two is null.
struct Inputs {
  const float* floats;
  const bool* booleans;
};

class Tile {
 public:
  // Each thread keeps one, so that a step of the rollout allocates nothing.
  static Tile& of_this_thread() {
    thread_local Tile tile;
    return tile;
  }

  // h′ = f(hW + b) for each hidden layer, and then outputs = hW + b, for the given samples.
  void forward(const Layout& layout, Activation activation, const float* weights, Inputs inputs,
               const int32_t* samples, Index rows) {
    arrange(layout, rows);
    take(layout, inputs, samples);
    for (size_t i = 0; i < layout.hidden.size(); ++i) {
      const Layer& layer = layout.hidden[i];
      Rows after = values_[i + 1], slopes = deltas_[i + 1];
      auto emit = [after, bias = weights + layer.bias](Index row, Index column, Vec x) {
        store(after[row] + column, x + load(bias + column));
      };
      if (i == 0 && sparse_) {
        ones_.times(layer.kernel_in(weights), layer.outputs, emit);
      } else {
        product(as_is(values_[i]), layer.kernel_in(weights), rows, layer.inputs, layer.outputs,
                emit);
      }
      with_activation(activation, [=, width = layer.outputs](auto f) {
        for (Index row = 0; row < rows; ++row) {
          for (Index column = 0; column < width; column += kLanes) {
            Activated found = f(load(after[row] + column));
            store(after[row] + column, found.value);
            store(slopes[row] + column, found.slope);
          }
        }
      });
    }
    const Layer& head = layout.head;
    for (Index first = 0; first < rows; first += kLanes) {
      for (Index k = 0; k < head.outputs; ++k) {
        Vec x = dot_products(values_.back(), first, rows, head.kernel_in(weights)[k], head.inputs);
        store(outputs_[k] + first, x + weights[head.bias + k]);
      }
    }
  }

  // As [outputs, samples], so that a loss takes a vector of samples at a time. Before `backward`,
  // it replaces each output by the loss's derivative in it.
  Rows outputs() const { return outputs_; }

  // Adds ∂W = hᵀδ and ∂b = Σδ to `gradient`, from the head down, where the δ below is δWᵀ ⊙ f′.
  // `transposes` has each hidden layer's Wᵀ.
  void backward(const Layout& layout, const float* weights, const std::vector<Rows>& transposes,
                float* gradient) const {
    static constexpr float kOne = 1;
    auto add = [](Rows sums) {
      return [sums](Index row, Index column, Vec x) { add_to(sums[row] + column, x); };
    };
    auto scale = [](Rows slopes) {
      return [slopes](Index row, Index column, Vec x) {
        store(slopes[row] + column, x * load(slopes[row] + column));
      };
    };

    const Layer& head = layout.head;
    product(as_is(outputs_), values_.back(), head.outputs, rows_, head.inputs,
            add(head.kernel_in(gradient)));
    for (Index k = 0; k < head.outputs; ++k) {
      Vec total{};
      for (Index first = 0; first < rows_; first += kLanes) total += load(outputs_[k] + first);
      gradient[head.bias + k] += sum(total);
    }
    if (layout.hidden.empty()) return;
    product(transposed(outputs_), head.kernel_in(weights), rows_, head.outputs, head.inputs,
            scale(deltas_.back()));

    for (Index i = layout.hidden.size() - 1; i >= 0; --i) {
      const Layer& layer = layout.hidden[i];
      Rows delta = deltas_[i + 1];
      product({&kOne, 0, 0}, delta, 1, rows_, layer.outputs, add({gradient + layer.bias, 0}));
      if (i == 0 && sparse_) {
        ones_.add_transposed_times(delta, layer.outputs, layer.kernel_in(gradient));
      } else {
        product(transposed(values_[i]), delta, layer.inputs, rows_, layer.outputs,
                add(layer.kernel_in(gradient)));
      }
      if (i > 0) {
        product(as_is(delta), transposes[i], rows_, layer.outputs, layer.inputs, scale(deltas_[i]));
      }
    }
  }

 private:
  void arrange(const Layout& layout, Index rows) {
    Index columns = stride_for(layout.inputs()) + layout.head.outputs;
    for (const Layer& layer : layout.hidden) columns += 2 * layer.stride;
    if (memory_.size() < kTileRows * columns) memory_ = Floats(kTileRows * columns);

    float* next = memory_.data();
    auto cut = [&](Index stride) {
      return Rows{std::exchange(next, next + kTileRows * stride), stride};
    };
    rows_ = rows;
    values_.assign(1, cut(stride_for(layout.inputs())));
    deltas_.assign(1, Rows{});
    for (const Layer& layer : layout.hidden) {
      values_.push_back(cut(layer.stride));
      deltas_.push_back(cut(layer.stride));
    }
    outputs_ = {next, kTileRows};
  }

  void take(const Layout& layout, Inputs inputs, const int32_t* samples) {
    Index width = layout.inputs();
    sparse_ = inputs.booleans && !layout.hidden.empty();
    if (sparse_) {
      ones_.clear(kTileRows, width);
      for (Index row = 0; row < rows_; ++row) {
        ones_.add_row(inputs.booleans + samples[row] * width, width);
      }
      sparse_ = 5 * ones_.count() < rows_ * width;  // past that, the dense product is faster
    }
    for (Index row = 0; row < rows_ && !sparse_; ++row) {
      float* to = values_[0][row];
      store(to + round_up(width, kLanes) - kLanes, Vec{});
      if (inputs.booleans) {
        std::copy_n(inputs.booleans + samples[row] * width, width, to);
      } else {
        copy(inputs.floats + samples[row] * width, width, to);
      }
    }
  }

  Floats memory_;
  Index rows_ = 0;
  std::vector<Rows> values_;  // the inputs, and then each hidden layer's h
  std::vector<Rows> deltas_;  // beside each h, its f′, which `backward` turns into δ
  Rows outputs_{};
  bool sparse_ = false;  // `ones_` stands for the inputs
  Ones ones_;
};

}  // namespace kernels
