// Dense layers: the twins of `Dense` in `networks/layers.py`.
#pragma once

#include "layer.h"

namespace kernels {

// y = xW + b        ∂W = xᵀδ        ∂b = Σδ        ∂x = δWᵀ
//
// Standardised booleans stay sparse, as xW = off · W + (gap ⊙ booleans)W. The first term is like
// a bias, so it is worked out once for many tiles.
class Dense : public Layer {
 public:
  // Several kernels and biases lie side by side, as a memory's gates do.
  Dense(Layout& layout, const std::vector<std::string>& kernels,
        const std::vector<std::string>& biases, Index inputs, Index size, bool lowest)
      : inputs_(inputs),
        lowest_(lowest),
        kernel_(layout.add(kernels, inputs, size, !lowest)),
        bias_(layout.add(biases, 1, size)),
        base_(kernel_.columns) {}

  Values forward(Pass& pass, Values x) override {
    return forward_to(pass, x, pass.take(pass.rows, kernel_.columns));
  }

  Rows forward_to(Pass& pass, Values x, Rows y) {
    x_ = x;
    y_ = y;
    ConstRows kernel = kernel_.in(pass.weights);
    const float* bias = bias_.in(pass.weights).data;
    Index outputs = kernel_.columns;
    if (lowest_ && pass.seen->off) {
      if (pass.first) {
        Rows base{base_.data(), 0};
        product({pass.seen->off, 0, 1}, kernel, 1, inputs_, outputs, StoreWithBias{base, bias});
      }
      bias = base_.data();
    }
    if (x.data) {
      product(as_is(x), kernel, pass.rows, inputs_, outputs, StoreWithBias{y, bias});
    } else {
      pass.ones.times(kernel, outputs, StoreWithBias{y, bias});
    }
    return y;
  }

  void backward(Pass& pass) override {
    Rows kernel = kernel_.in(pass.gradient), bias = bias_.in(pass.gradient);
    Index outputs = kernel_.columns;
    sum_rows(y_, pass.rows, outputs, Add{bias});
    if (x_.data) {
      add_outer_products(x_, y_, pass.rows, inputs_, outputs, kernel);
    } else {
      pass.ones.add_transposed_times(y_, outputs, kernel);
    }
    if (lowest_ && pass.seen->off && pass.last) {
      add_outer_products({pass.seen->off, 0}, bias, 1, inputs_, outputs, kernel);
    }
    if (lowest_) return;
    product(as_is(y_), kernel_.transposed_in(pass.transposes), pass.rows, outputs, inputs_,
            x_.derivative<Store>());
  }

 private:
  Index inputs_;
  bool lowest_;
  Matrix kernel_, bias_;
  Floats base_;  // off · W + b
  Values x_;
  Rows y_{};
};

// The same for few outputs, which it gives as [outputs, rows], so that a loss takes a vector of
// samples at a time. Its kernel is [outputs, inputs]: either way, vectors run along the wide axis.
class Head {
 public:
  Head(Layout& layout, const std::string& name, Index inputs, Index size)
      : role(role_of(name)),
        size(size),
        inputs_(inputs),
        kernel_(layout.add_transposed(name + "/kernel", inputs, size)),
        bias_(layout.add({name + "/bias"}, 1, size)) {}

  void forward(Pass& pass, Rows x) {
    outputs = pass.take(size, pass.rows);
    const float* bias = bias_.in(pass.weights).data;
    for (Index first = 0; first < pass.rows; first += kLanes) {
      for (Index k = 0; k < size; ++k) {
        Vec y = dot_products(x, first, pass.rows, kernel_.in(pass.weights)[k], inputs_);
        store(outputs[k] + first, y + bias[k]);
      }
    }
  }

  // The backward pass is in two parts, as two heads may read the same x.
  void add_gradient(Pass& pass, Rows x) const {
    product(as_is(outputs), x, size, pass.rows, inputs_, Add{kernel_.in(pass.gradient)});
    for (Index k = 0; k < size; ++k) {
      Vec total{};
      for (Index first = 0; first < pass.rows; first += kLanes) total += load(outputs[k] + first);
      bias_.in(pass.gradient).data[k] += sum(total);
    }
  }

  template <typename Emit>
  void pass_down(Pass& pass, Emit emit) const {
    product(transposed(outputs), kernel_.in(pass.weights), pass.rows, size, inputs_, emit);
  }

  Role role;
  Index size;
  Rows outputs{};

 private:
  Index inputs_;
  Matrix kernel_, bias_;
};

}  // namespace kernels
