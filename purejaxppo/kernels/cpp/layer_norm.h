// Layer normalisation (arXiv 1607.06450), in place: the twin of Flax's `LayerNorm`.
#pragma once

#include <stdexcept>

#include "layer.h"

namespace kernels {

// y = scale ⊙ n + bias, with n = (x - mean x) / σ and σ² = mean x² - (mean x)² + ε
// ∂x = (g - mean g - n · mean(g ⊙ n)) / σ, with g = scale ⊙ δ
class LayerNorm : public Layer {
 public:
  // After a convolution, a row has a group of `size` features for each position.
  LayerNorm(Layout& layout, const std::string& name, Index size, Index groups)
      : size_(size),
        groups_(groups),
        scale_(layout.add({name + "/scale"}, 1, size)),
        bias_(layout.add({name + "/bias"}, 1, size)) {}

  Values forward(Pass& pass, Values x) override {
    if (x.slopes.data) throw std::invalid_argument("A layer_norm must precede its activation");
    values_ = x;
    normal_ = pass.take(pass.rows, groups_ * size_);
    precisions_ = pass.take(groups_, pass.rows);
    const float *scale = scale_.in(pass.weights).data, *bias = bias_.in(pass.weights).data;
    each_stretch(pass.rows, [=, size = size_](Rows x, Rows normal, float* precisions, Index rows) {
      auto [mean, square] = means(rows, [=](Index row, Index column) {
        Vec value = load(x[row] + column);
        return Pair{value, value * value};
      });
      Vec variance = square - mean * mean + (square - square);  // an overflow gives NaN
      Vec precision = 1 / sqrt((variance < 0 ? Vec{} : variance) + 1e-6f);
      store(precisions, precision);
      each_vector(rows, size, [=, mean = mean](Index row, Index column) {
        Vec n = (load(x[row] + column) - mean[row]) * precision[row];
        store(normal[row] + column, n);
        store(x[row] + column, n * load(scale + column) + load(bias + column));
      });
    });
    return x;
  }

  void backward(Pass& pass) override {
    const float* scale = scale_.in(pass.weights).data;
    float *by_scale = scale_.in(pass.gradient).data, *by_bias = bias_.in(pass.gradient).data;
    Index size = size_;
    each_stretch(pass.rows, [=](Rows delta, Rows normal, float* precision, Index rows) {
      auto [mean, along] = means(rows, [=](Index row, Index column) {
        Vec g = load(delta[row] + column) * load(scale + column);
        return Pair{g, g * load(normal[row] + column)};
      });
      for (Index column = 0; column < size; column += kLanes) {
        Vec factor = load(scale + column), scale_sum{}, bias_sum{};
        Mask inside = first_lanes(size - column);
        for (Index row = 0; row < rows; ++row) {
          Vec above = load(delta[row] + column), n = load(normal[row] + column);
          scale_sum += above * n;
          bias_sum += above;
          Vec below = (above * factor - mean[row] - n * along[row]) * precision[row];
          store(delta[row] + column, inside ? below : Vec{});
        }
        add_to(by_scale + column, scale_sum);
        add_to(by_bias + column, bias_sum);
      }
    });
  }

 private:
  struct Pair {
    Vec first, second;
  };

  // Up to `kLanes` rows of one group, so that their means fill a vector.
  template <typename Visit>
  void each_stretch(Index rows, Visit visit) const {
    for (Index first = 0; first < rows; first += kLanes) {
      for (Index group = 0; group < groups_; ++group) {
        visit(values_.from(first, group * size_), normal_.from(first, group * size_),
              precisions_[group] + first, std::min(kLanes, rows - first));
      }
    }
  }

  // Lane i gets the means of both `terms(i, column)`.
  template <typename Terms>
  Pair means(Index rows, Terms terms) const {
    Pair sums[kLanes];
    for (Index row = 0; row < kLanes; ++row) {
      Pair total{};
      for (Index column = 0; row < rows && column < size_; column += kLanes) {
        Pair found = terms(row, column);
        total = {total.first + found.first, total.second + found.second};
      }
      sums[row] = total;
    }
    return {sum_each([&](int i) { return sums[i].first; }) / float(size_),
            sum_each([&](int i) { return sums[i].second; }) / float(size_)};
  }

  Index size_, groups_;
  Matrix scale_, bias_;
  Rows values_{}, normal_{}, precisions_{};
};

}  // namespace kernels
