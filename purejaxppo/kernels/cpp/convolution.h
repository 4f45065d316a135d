// A convolution of a grid, with stride 1: the twin of `Conv` in `networks/layers.py`.
#pragma once

#include <stdexcept>

#include "layer.h"

namespace kernels {

// y[i, j] = b + Σ x[i + k, j + l] W[k, l], over the window. It is always the lowest layer.
//
// Standardised booleans stay sparse, as in `Dense`. All positions share their `off`.
class Convolution : public Layer {
 public:
  struct Shape {
    Index height, width, channels, window_height, window_width, features;
  };

  Convolution(Layout& layout, const std::string& name, Shape shape)
      : features_(shape.features),
        strips_(shape.window_height),
        strip_(shape.window_width * shape.channels),
        line_(shape.width * shape.channels),
        kernel_(layout.add({name + "/kernel"}, strips_ * strip_, features_)),
        bias_(layout.add({name + "/bias"}, 1, features_)),
        uses_(shape.height * line_) {
    if (features_ % kLanes) throw std::invalid_argument("Features must fill whole vectors");
    for (Index i = 0; i + shape.window_height <= shape.height; ++i) {
      for (Index j = 0; j + shape.window_width <= shape.width; ++j) {
        corners_.push_back(i * line_ + j * shape.channels);
      }
    }
    for (Index position = 0; position < positions(); ++position) {
      for (Index k = 0; k < kernel_.rows; ++k) {
        uses_[corners_[position] + k / strip_ * line_ + k % strip_].push_back(
            {int32_t(position * features_), int32_t(k * kernel_.stride)});
      }
    }
  }

  Index positions() const { return corners_.size(); }

  Values forward(Pass& pass, Values x) override {
    x_ = x;
    y_ = pass.take(pass.rows, positions() * features_);
    ConstRows kernel = kernel_.in(pass.weights);
    Rows base = pass.take(1, features_);
    copy(bias_.in(pass.weights).data, features_, base.data);
    for (Index k = 0; k < strips_ && pass.seen->off; ++k) {
      Scalars off{pass.seen->off + k * line_, 0, 1};
      product(off, kernel.from(k * strip_), 1, strip_, features_, Add{base});
    }
    for (Index row = 0; row < pass.rows; ++row) {
      each_vector(positions(), features_,
                  [=, y = Rows{y_[row], features_}](Index position, Index column) {
                    store(y[position] + column, load(base.data + column));
                  });
      if (x.data) continue;
      each_use(pass, row, [=, y = y_[row]](Index output, Index weight, float value) {
        add_to(y + output, value * load(kernel.data + weight));
      });
    }
    if (x.data) {
      each_strip([&](Rows x, Rows y, Index first) {
        product(as_is(x), kernel.from(first), pass.rows, strip_, features_, Add{y});
      });
    }
    return y_;
  }

  void backward(Pass& pass) override {
    Rows kernel = kernel_.in(pass.gradient);
    Rows totals = pass.take(1, positions() * features_), total = pass.take(1, features_);
    sum_rows(y_, pass.rows, positions() * features_, Store{totals});
    sum_rows({totals.data, features_}, positions(), features_, Store{total});
    sum_rows(total, 1, features_, Add{bias_.in(pass.gradient)});
    if (x_.data) {
      each_strip([&](Rows x, Rows delta, Index first) {
        add_outer_products(x, delta, pass.rows, strip_, features_, kernel.from(first));
      });
    }
    for (Index row = 0; !x_.data && row < pass.rows; ++row) {
      each_use(pass, row, [=, delta = y_[row]](Index output, Index weight, float value) {
        add_to(kernel.data + weight, value * load(delta + output));
      });
    }
    for (Index k = 0; k < strips_ && pass.seen->off; ++k) {
      ConstRows off{pass.seen->off + k * line_, 0};
      add_outer_products(off, total, 1, strip_, features_, kernel.from(k * strip_));
    }
  }

 private:
  struct Use {
    int32_t output, weight;
  };

  // A strip is one line of one window, whose inputs lie end to end.
  template <typename Visit>
  void each_strip(Visit visit) const {
    for (Index position = 0; position < positions(); ++position) {
      for (Index k = 0; k < strips_; ++k) {
        visit(x_.from(0, corners_[position] + k * line_), y_.from(0, position * features_),
              k * strip_);
      }
    }
  }

  // Each vector of outputs that one of a row's ones reaches, and by which weights.
  template <typename Visit>
  void each_use(const Pass& pass, Index row, Visit visit) const {
    pass.ones.each(row, [=, uses = uses_.data(), features = features_](Index one, float value) {
      for (Use use : uses[one]) {
        for (Index k = 0; k < features; k += kLanes) visit(use.output + k, use.weight + k, value);
      }
    });
  }

  Index features_, strips_, strip_, line_;
  Matrix kernel_, bias_;
  std::vector<std::vector<Use>> uses_;  // of each input
  std::vector<Index> corners_;          // the first input of each position's window
  Rows x_{}, y_{};
};

}  // namespace kernels
