// Layers on top of each other, under one head or two: the twin of `networks/network.py`.
//
// `../layers.py` describes a network in text, with a line such as this for each layer:
//
//     dense name=actor/torso/Dense_0 size=64
//
// The layers between a `branch` and the next `head` are that head's alone.
#pragma once

#include <map>
#include <memory>
#include <sstream>

#include "activations.h"
#include "convolution.h"
#include "dense.h"
#include "layer_norm.h"
#include "memory.h"

namespace kernels {

class Line {
 public:
  explicit Line(const std::string& line) {
    std::istringstream words(line);
    words >> kind;
    for (std::string name; std::getline(words >> std::ws, name, '=');) words >> values_[name];
  }

  const std::string& text(const std::string& name) const {
    if (!values_.count(name)) throw std::invalid_argument("A " + kind + " needs its " + name);
    return values_.at(name);
  }

  Index number(const std::string& name) const { return std::stol(text(name)); }

  std::string kind;

 private:
  std::map<std::string, std::string> values_;
};

using Layers = std::vector<std::unique_ptr<Layer>>;

// A head's hidden layers, if it has any. They work on a copy of the features, since a layer leaves
// its derivative in the place of its inputs, and another head may still need those.
struct Branch {
  Rows forward(Pass& pass, Values features) {
    if (layers.empty()) return top = features;
    top = copy = pass.take(pass.rows, inputs);
    each_vector(pass.rows, inputs, [=, to = copy](Index row, Index column) {
      store(to[row] + column, load(features[row] + column));
    });
    for (auto& layer : layers) top = layer->forward(pass, top);
    return top;
  }

  void add_gradient(Pass& pass, const Head& head) {
    head.add_gradient(pass, top);
    if (layers.empty()) return;
    head.pass_down(pass, top.derivative<Store>());
    for (size_t i = layers.size(); i-- > 0;) layers[i]->backward(pass);
  }

  template <typename Emit>
  void pass_down(Pass& pass, const Head& head, Emit emit) const {
    if (layers.empty()) return head.pass_down(pass, emit);
    each_vector(pass.rows, inputs, [=, from = copy](Index row, Index column) {
      emit(row, column, load(from[row] + column));
    });
  }

  Index inputs = 0;
  Layers layers;
  Rows copy{};
  Values top;
};

class Network {
 public:
  explicit Network(std::string_view text) : description(text) {
    std::istringstream lines(description);
    for (std::string line; std::getline(lines, line);) add(Line(line));
  }

  Network(const Network&) = delete;

  // Each thread keeps those that it last used.
  static std::shared_ptr<Network> of_this_thread(std::string_view description) {
    thread_local std::deque<std::shared_ptr<Network>> recent;
    for (const auto& network : recent) {
      if (network->description == description) return network;
    }
    if (recent.size() == 8) recent.pop_back();
    return recent.emplace_front(std::make_shared<Network>(description));
  }

  // It fills each head's `outputs`, and each state's `after`.
  void forward(Pass& pass) {
    features_ = take_inputs(pass);
    for (auto& layer : layers_) features_ = layer->forward(pass, features_);
    for (size_t i = 0; i < heads.size(); ++i)
      heads[i].forward(pass, branches_[i].forward(pass, features_));
  }

  // Once a loss has replaced each output by its derivative in it.
  void backward(Pass& pass) {
    for (size_t i = 0; i < heads.size(); ++i) branches_[i].add_gradient(pass, heads[i]);
    if (layers_.empty()) return;
    branches_[0].pass_down(pass, heads[0], features_.derivative<Store>());
    for (size_t i = 1; i < heads.size(); ++i) {
      branches_[i].pass_down(pass, heads[i], features_.derivative<Add>());
    }
    for (size_t i = layers_.size(); i-- > 0;) layers_[i]->backward(pass);
  }

  const std::string description;
  std::string name;  // of what it sees
  Index inputs = 0;
  Layout layout;
  Matrix log_std{};
  std::vector<Head> heads;
  std::deque<State> states;

 private:
  void add(const Line& line) {
    const std::string &kind = line.kind, &own = line.text("name");
    if (kind == "inputs") {
      name = own;
      size_ = inputs = line.number("size");
    } else if (kind == "convolution") {
      Convolution::Shape shape{line.number("height"),       line.number("width"),
                               line.number("channels"),     line.number("window_height"),
                               line.number("window_width"), line.number("features")};
      size_ = push<Convolution>(layout, own, shape).positions() * shape.features;
    } else if (kind == "dense") {
      std::vector<std::string> kernel{own + "/kernel"}, bias{own + "/bias"};
      push<Dense>(layout, kernel, bias, size_, line.number("size"),
                  layers_.empty() && !in_branch());
      size_ = line.number("size");
    } else if (kind == "layer_norm") {
      push<LayerNorm>(layout, own, line.number("size"), size_ / line.number("size"));
    } else if (kind == "activation") {
      push<Activate>(activation_named(own), size_);
    } else if (kind == "gru") {
      add_memory<Gru>(line);
    } else if (kind == "lstm") {
      add_memory<Lstm>(line);
    } else if (kind == "mingru") {
      add_memory<MinGru>(line);
    } else if (kind == "branch") {
      branches_.emplace_back().inputs = size_;
    } else if (kind == "head") {
      if (!in_branch()) branches_.emplace_back().inputs = size_;
      heads.emplace_back(layout, own, size_, line.number("size"));
      size_ = branches_.back().inputs;
    } else if (kind == "log_std") {
      log_std = layout.add({own}, 1, line.number("size"));
    } else {
      throw std::invalid_argument("There is no native layer " + kind);
    }
  }

  template <typename Cell>
  void add_memory(const Line& line) {
    push<Memory<Cell>>(layout, states, line.text("name"), line.text("carry"), size_,
                       line.number("size"), layers_.empty());
    size_ = line.number("size");
  }

  template <typename Kind, typename... Arguments>
  Kind& push(Arguments&&... arguments) {
    auto layer = std::make_unique<Kind>(std::forward<Arguments>(arguments)...);
    Layers& layers = in_branch() ? branches_.back().layers : layers_;
    return static_cast<Kind&>(*layers.emplace_back(std::move(layer)));
  }

  bool in_branch() const { return branches_.size() > heads.size(); }

  // The tile's inputs as floats, or else as `pass.ones`. The lowest layer adds their `off`.
  Rows take_inputs(Pass& pass) const {
    const Seen& seen = *pass.seen;
    const int32_t* samples = pass.tile.samples.data();
    Index rows = pass.rows, size = inputs;
    if (seen.booleans && !layers_.empty()) {
      pass.ones.clear(rows, size, seen.gap);
      for (Index row = 0; row < rows; ++row) {
        const bool* later = seen.booleans + samples[std::min(row + 2, rows - 1)] * size;
        for (Index i = 0; i < size; i += 64) __builtin_prefetch(later + i);
        pass.ones.add_row(seen.booleans + samples[row] * size, size);
      }
      if (5 * pass.ones.count() < rows * size) return {};  // past that, dense products are faster
    }
    Rows x = pass.take(rows, size);
    for (Index row = 0; row < rows; ++row) {
      float* to = x[row];
      store(to + padded(size) - kLanes, Vec{});
      if (seen.floats) {
        copy(seen.floats + samples[row] * size, size, to);
        continue;
      }
      std::copy_n(seen.booleans + samples[row] * size, size, to);
      for (Index i = 0; seen.gap && i < size; ++i) to[i] *= seen.gap[i];
      for (Index i = 0; seen.off && layers_.empty() && i < size; ++i) to[i] += seen.off[i];
    }
    return x;
  }

  Index size_ = 0;  // of the highest layer so far
  Layers layers_;
  std::vector<Branch> branches_;  // one for each head
  Values features_;
};

}  // namespace kernels
