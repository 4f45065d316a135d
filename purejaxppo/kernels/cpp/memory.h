// A cell over whole sequences, with backpropagation through time.
//
// Only the product with the last output goes step by step. That with the inputs, and the gradients
// of both kernels, take all steps at once.
#pragma once

#include <deque>

#include "cells.h"
#include "dense.h"

namespace kernels {

// One array of a network's carry.
struct State {
  std::string name;
  Index size;
  Rows after;  // each step of the last forward pass
};

template <typename Cell>
class Memory : public Layer {
 public:
  // It adds its own to the network's `states`.
  Memory(Layout& layout, std::deque<State>& states, const std::string& name,
         const std::string& carry, Index inputs, Index size, bool lowest)
      : size_(size),
        width_(padded(size)),
        first_state_(states.size()),
        inputs_(layout, names(name, Cell::kInputs, "kernel"),
                names(name, Cell::kBiases, "bias", 0, kFromInputs), inputs, size, lowest) {
    if (kFed) feedback_ = layout.add(names(name, Cell::kFeedback, "kernel"), size, size, true);
    if (kUnread) bias_ = layout.add(names(name, Cell::kBiases, "bias", kFromInputs), 1, size);
    for (int i = 0; i < kStates; ++i) {
      std::string own = kStates > 1 ? carry + "/" + std::to_string(i) : carry;
      states_[i] = &states.emplace_back(State{own, size, {}});
    }
  }

  Values forward(Pass& pass, Values x) override {
    Index count = pass.tile.sequences, width = width_;
    Rows gates = gates_ = pass.take(pass.rows, kGates * width);
    std::array<Rows, kStates> before, after;
    for (int i = 0; i < kStates; ++i) {
      before[i] = before_[i] = pass.take(pass.rows, width);
      after[i] = states_[i]->after = pass.take(pass.rows, width);
    }
    inputs_.forward_to(pass, x, gates);
    each_vector(pass.rows, kUnread * width,
                [to = gates.from(0, kFromInputs * width), bias = bias_.in(pass.weights).data](
                    Index row, Index column) { store(to[row] + column, load(bias + column)); });

    for (Index first = 0; first < pass.rows; first += count) {
      for (Index row = first; row < first + count; ++row) remember(pass, row);
      if (kFed) {
        product(as_is(before.back().from(first)), feedback_.in(pass.weights), count, size_,
                kFed * width, Add{fed(first)});
      }
      each_vector(count, width, [=](Index sequence, Index column) {
        Index row = first + sequence;
        Vec sums[kGates], old[kStates], now[kStates];
        for (int i = 0; i < kGates; ++i) sums[i] = load(gates[row] + i * width + column);
        for (int i = 0; i < kStates; ++i) old[i] = load(before[i][row] + column);
        Cell::forward(sums, old, now);
        for (int i = 0; i < kGates; ++i) store(gates[row] + i * width + column, sums[i]);
        for (int i = 0; i < kStates; ++i) store(after[i][row] + column, now[i]);
      });
    }
    return after.back();
  }

  void backward(Pass& pass) override {
    Index count = pass.tile.sequences, width = width_;
    Rows gates = gates_, above = states_.back()->after;
    std::array<Rows, kStates> before = before_, later;  // the derivative by way of the next step
    for (Rows& rows : later) rows = pass.take(count, width);

    for (Index first = pass.rows - count; first >= 0; first -= count) {
      for (Index sequence = 0; sequence < count; ++sequence) {
        Index row = first + sequence, next = row + count;
        bool ends = next >= pass.rows || pass.seen->start[pass.tile.samples[next]];
        for (Index column = 0; column < width; column += kLanes) {
          Vec sums[kGates], old[kStates], delta[kStates];
          for (int i = 0; i < kGates; ++i) sums[i] = load(gates[row] + i * width + column);
          for (int i = 0; i < kStates; ++i) {
            old[i] = load(before[i][row] + column);
            delta[i] = ends ? Vec{} : load(later[i][sequence] + column);
          }
          delta[kStates - 1] += load(above[row] + column);
          Cell::backward(sums, old, delta);
          for (int i = 0; i < kGates; ++i) store(gates[row] + i * width + column, sums[i]);
          for (int i = 0; i < kStates; ++i) store(later[i][sequence] + column, delta[i]);
        }
      }
      if (kFed && first) {
        product(as_is(fed(first)), feedback_.transposed_in(pass.transposes), count, kFed * width,
                width, Add{later.back()});
      }
    }

    if (kFed) {
      add_outer_products(before.back(), fed(0), pass.rows, size_, kFed * width,
                         feedback_.in(pass.gradient));
    }
    sum_rows(gates.from(0, kFromInputs * width), pass.rows, kUnread * width,
             Add{bias_.in(pass.gradient)});
    inputs_.backward(pass);
  }

 private:
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates;
  static constexpr int kFromInputs = Cell::kInputs.size(), kFed = Cell::kFeedback.size();
  static constexpr int kUnread = kGates - kFromInputs;  // sums that start from a bias alone

  template <size_t count>
  static std::vector<std::string> names(const std::string& cell, Names<count> gates,
                                        const char* array, size_t first = 0, size_t end = count) {
    std::vector<std::string> found;
    for (; first < end; ++first) found.push_back(cell + "/" + gates[first] + "/" + array);
    return found;
  }

  Rows fed(Index first) const { return gates_.from(first, (kGates - kFed) * width_); }

  // The states that a step starts from: zeros, the carry, or those of the step before.
  void remember(const Pass& pass, Index row) const {
    Index sample = pass.tile.samples[row], earlier = row - pass.tile.sequences, width = width_;
    bool empty = pass.seen->start[sample];
    for (int i = 0; i < kStates; ++i) {
      float* to = before_[i][row];
      const float* from = empty || earlier < 0 ? nullptr : states_[i]->after[earlier];
      for (Index k = 0; k < width; k += kLanes) store(to + k, from ? load(from + k) : Vec{});
      if (!empty && !from) copy(pass.seen->carry[first_state_ + i] + sample * size_, size_, to);
    }
  }

  Index size_, width_, first_state_;
  Dense inputs_;
  Matrix feedback_{}, bias_{};
  std::array<State*, kStates> states_{};
  std::array<Rows, kStates> before_{};
  Rows gates_{};
};

}  // namespace kernels
