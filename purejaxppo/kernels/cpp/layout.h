// Where a network's parameters lie in one padded vector. Its gradient and Adam's moments lie alike.
#pragma once

#include <algorithm>
#include <vector>

#include "product.h"

namespace kernels {

// Whole cache lines, and never a large power of two: rows that far apart evict each other.
constexpr Index stride_for(Index columns) {
  Index stride = round_up(columns, kLine);
  return stride % 128 ? stride : stride + kLine;
}

// A hidden layer's kernel is [inputs, outputs], as in Flax. The head has few outputs, so its
// kernel is [outputs, inputs]: either way, vectors run along the wide axis.
struct Layer {
  Index inputs, outputs;
  Index kernel, stride, bias;

  template <typename T>
  RowsOf<T> kernel_in(T* packed) const {
    return {packed + kernel, stride};
  }
};

struct Layout {
  // `widths` has those of the inputs, of each hidden layer and of the outputs.
  Layout(const int64_t* widths, Index count, Index num_stds) : num_stds(num_stds) {
    for (Index i = 0; i + 1 < count; ++i) {
      Index inputs = widths[i], outputs = widths[i + 1];
      bool is_head = i + 2 == count;
      // The backward pass needs all hidden kernels but the first transposed, in whole squares.
      Index rows = is_head ? outputs : i ? round_up(inputs, kLine) : inputs;
      Index stride = stride_for(is_head ? inputs : outputs);
      Layer layer{inputs, outputs, size, stride, size + rows * stride};
      size = layer.bias + round_up(outputs, kLine);
      is_head ? void(head = layer) : hidden.push_back(layer);
    }
    log_std = size;
    size += round_up(num_stds, kLine);
  }

  Index inputs() const { return hidden.empty() ? head.inputs : hidden[0].inputs; }

  // `next(size)` gives Flax's arrays in turn: each layer's kernel and bias, and then any log_std.
  template <typename Next>
  void pack(Next next, float* packed) const {
    each_number(next, [=](float number, Index place) { packed[place] = number; });
  }

  template <typename Next>
  void unpack(const float* packed, Next next) const {
    each_number(next, [=](float& number, Index place) { number = packed[place]; });
  }

  std::vector<Layer> hidden;
  Layer head{};
  Index num_stds, log_std = 0, size = 0;

 private:
  template <typename Next, typename Visit>
  void each_number(Next next, Visit visit) const {
    auto matrix = [&](Index rows, Index columns, Index place, Index row_step, Index column_step) {
      auto* array = next(rows * columns);
      for (Index i = 0; i < rows; ++i) {
        auto* row = array + i * columns;
        Index first = place + i * row_step;
        if (column_step == 1) {  // apart, so that the compiler copies whole vectors
          for (Index j = 0; j < columns; ++j) visit(row[j], first + j);
        } else {
          for (Index j = 0; j < columns; ++j) visit(row[j], first + j * column_step);
        }
      }
    };
    for (const Layer& layer : hidden) {
      matrix(layer.inputs, layer.outputs, layer.kernel, layer.stride, 1);
      matrix(1, layer.outputs, layer.bias, 0, 1);
    }
    matrix(head.inputs, head.outputs, head.kernel, 1, head.stride);
    matrix(1, head.outputs, head.bias, 0, 1);
    if (num_stds) matrix(1, num_stds, log_std, 0, 1);
  }
};

}  // namespace kernels
