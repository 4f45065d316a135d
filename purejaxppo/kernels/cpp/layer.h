// What all layers have in common: a forward and a backward pass over one tile.
#pragma once

#include "layout.h"
#include "ones.h"
#include "tile.h"

namespace kernels {

// What a network sees of a batch.
struct Seen {
  const float* floats;  // [samples, inputs]. One of these two is null
  const bool* booleans;
  const float *off, *gap;           // [inputs], or null. Input i is off[i] + gap[i] · its boolean
  const bool* start;                // [samples], where a memory is emptied
  std::vector<const float*> carry;  // each of the memory's states before the first step
};

// One tile's way up through the layers, and down again.
class Pass {
 public:
  // Each thread keeps one, so that a step of the rollout allocates nothing.
  static Pass& of_this_thread() {
    thread_local Pass pass;
    return pass;
  }

  // One of the tiles in [from, to).
  void begin(const Sequences& sequences, Index number, Index from, Index to) {
    first = number == from;
    last = number + 1 == to;
    tile.fill(sequences, number);
    rows = tile.rows;
    taken_ = 0;
  }

  // Memory until the next `begin`. It holds whatever was there before.
  Rows take(Index count, Index columns) {
    Index stride = stride_for(columns);
    if (taken_ == memory_.size()) memory_.emplace_back();
    Floats& floats = memory_[taken_++];
    if (floats.size() < count * stride) floats = Floats(count * stride);
    return {floats.data(), stride};
  }

  const float *weights = nullptr, *transposes = nullptr;
  float* gradient = nullptr;  // null for a pass that only goes up
  const Seen* seen = nullptr;
  Tile tile;
  Index rows = 0;
  bool first = true, last = true;  // of the tiles that share these weights and this gradient
  Ones ones;                       // the first layer's inputs, where its `x.data` is null

 private:
  std::vector<Floats> memory_;
  size_t taken_ = 0;
};

// What passes from one layer to the next. The way down leaves the loss's derivative in its place.
struct Values : Rows {
  Values(Rows rows = {}, ConstRows slopes = {}) : Rows(rows), slopes(slopes) {}

  // As a product's `emit`. An activation's backward pass is done here, which spares it a loop.
  template <typename Emit>
  auto derivative() const {
    return [emit = Emit{*this}, slopes = slopes](Index row, Index column, Vec x) {
      emit(row, column, slopes.data ? x * load(slopes[row] + column) : x);
    };
  }

  ConstRows slopes;  // of the activation that gave them, if one did
};

// Rows are whole vectors, padded with zeros. A layer remembers its last forward pass, so each
// thread has its own.
class Layer {
 public:
  virtual ~Layer() = default;

  // The outputs [rows, size], for the inputs x.
  virtual Values forward(Pass& pass, Values x) = 0;

  // It finds δ, the loss's derivative in its outputs, in their place. It adds to `pass.gradient`,
  // and leaves the derivative in x in the place of x, unless no layer lies below.
  virtual void backward(Pass& pass) = 0;
};

template <typename Visit>
void each_vector(Index rows, Index columns, Visit visit) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += kLanes) visit(row, column);
  }
}

}  // namespace kernels
