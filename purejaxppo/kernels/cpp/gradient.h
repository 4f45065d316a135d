// The gradient of the loss on one minibatch, for actor and critic.
//
// The work is cut into shards of samples and blocks of parameters. The cuts depend on the shapes
// alone, and their results are added in order, so the number of threads changes no bit.
#pragma once

#include "mlp.h"
#include "objective.h"
#include "team.h"

namespace kernels {

enum Role { kActor, kCritic };
constexpr Role kRoles[] = {kActor, kCritic};

// Each shard has a gradient of its own to clear and to add up, so it must be worth that.
inline Index shards_for(Index samples) { return std::clamp<Index>(samples / 256, 1, 32); }

struct Network {
  Network(Layout given, Index shards)
      : layout(std::move(given)), weights(layout.size), gradients(shards * layout.size) {
    for (const Layer& layer : layout.hidden) {
      Index stride = stride_for(layer.inputs);
      memory.emplace_back(transposes.empty() ? 0 : layer.stride * stride);
      transposes.push_back({memory.back().data(), stride});
    }
  }

  Layout layout;
  Inputs inputs{};
  Floats weights, gradients;     // the first shard's gradient becomes the total
  std::vector<Rows> transposes;  // of the hidden kernels but the first
  std::vector<Floats> memory;
};

// A stretch of a network's parameters.
struct Block {
  Role role;
  Index first, end;
  Index layer, first_row, end_row;  // the rows in it that `transposes` mirrors
  float squares;                    // of its gradient
};

class Gradient {
 public:
  using Figures = std::array<float, kNumFigures>;

  Gradient(Layout actor, Layout critic, Activation activation, Index minibatch_size)
      : shards(shards_for(minibatch_size)),
        networks{Network(std::move(actor), shards), Network(std::move(critic), shards)},
        activation_(activation),
        figures_(2 * shards) {
    for (Role role : kRoles) cut_into_blocks(role);
  }

  // After a block's weights have changed.
  void mirror(const Block& block) {
    Network& network = networks[block.role];
    for (Index row = block.first_row; row < block.end_row; row += kLanes) {
      const Layer& layer = network.layout.hidden[block.layer];
      Rows from = layer.kernel_in(network.weights.data()), to = network.transposes[block.layer];
      for (Index column = 0; column < layer.outputs; column += kLanes) {
        transpose(from[row] + column, from.stride, to[column] + row, to.stride);
      }
    }
  }

  // Fills each network's `gradients`, and each block's `squares`.
  Figures compute(Team& team, const Objective& objective, const Minibatch& minibatch) {
    team.each(2 * shards, [&](Index task) {
      figures_[task] = shard_gradient(objective, minibatch, Role(task / shards), task % shards);
    });
    team.each(blocks.size(), [&](Index task) { add_shards(blocks[task], objective.critic_l2); });

    Figures totals{};
    for (const Figures& figures : figures_) {
      for (int i = 0; i < kNumFigures; ++i) totals[i] += figures[i];
    }
    return totals;
  }

  const Index shards;
  std::array<Network, 2> networks;
  std::vector<Block> blocks;

 private:
  void cut_into_blocks(Role role) {
    constexpr Index kBlockSize = 8192;
    const Layout& layout = networks[role].layout;
    Index done = 0;
    auto cut = [&](Index end, Index layer, Index first_row, Index end_row) {
      blocks.push_back({role, std::exchange(done, end), end, layer, first_row, end_row, 0});
    };
    for (size_t i = 0; i < layout.hidden.size(); ++i) {
      const Layer& layer = layout.hidden[i];
      Index step = round_up(ceil_div(kBlockSize, layer.stride), kLine);
      for (Index row = 0; row < layer.inputs; row += step) {
        Index end_row = std::min(row + step, layer.inputs);
        Index end = std::min(layer.kernel + (row + step) * layer.stride, layer.bias);
        cut(end, i, row, i ? end_row : row);
      }
    }
    cut(layout.size, 0, 0, 0);
  }

  Figures shard_gradient(const Objective& objective, const Minibatch& minibatch, Role role,
                         Index shard) {
    Network& network = networks[role];
    const Layout& layout = network.layout;
    float *weights = network.weights.data(), *gradient = network.gradients.data();
    gradient += shard * layout.size;
    std::fill_n(gradient, layout.size, 0.0f);

    Index tiles = ceil_div(minibatch.size, kTileRows);
    Tile& tile = Tile::of_this_thread();
    FigureSums sums{};
    Floats kept(kLanes * std::visit([](auto& x) { return x.kept_rows(); }, objective.distribution));
    for (Index i = tiles * shard / shards; i < tiles * (shard + 1) / shards; ++i) {
      Index first = i * kTileRows, rows = std::min(kTileRows, minibatch.size - first);
      tile.forward(layout, activation_, weights, network.inputs, minibatch.samples + first, rows);
      for (Index row = 0; row < rows; row += kLanes) {
        Lanes lanes(role == kActor ? objective.mask : objective.valid, minibatch, first + row);
        Rows outputs{tile.outputs().data + row, tile.outputs().stride};
        auto actor = [&](const auto& distribution) {
          actor_loss(objective, distribution, minibatch, lanes, outputs, {kept.data(), kLanes},
                     gradient + layout.log_std, sums);
        };
        role == kActor ? std::visit(actor, objective.distribution)
                       : critic_loss(objective, minibatch, lanes, outputs.data, sums);
      }
      tile.backward(layout, weights, network.transposes, gradient);
    }

    Figures figures;
    std::transform(sums.begin(), sums.end(), figures.begin(), sum);
    return figures;
  }

  void add_shards(Block& block, float critic_l2) {
    Network& network = networks[block.role];
    float *total = network.gradients.data(), *weights = network.weights.data();
    float decay = block.role == kCritic ? 2 * critic_l2 : 0;
    Index size = network.layout.size;
    Vec squares{};
    for (Index i = block.first, end = block.end; i < end; i += kLanes) {
      Vec x = load(total + i);
      for (Index shard = 1; shard < shards; ++shard) x += load(total + shard * size + i);
      if (decay != 0) x += decay * load(weights + i);
      store(total + i, x);
      squares += x * x;
    }
    block.squares = sum(squares);
  }

  Activation activation_;
  std::vector<Figures> figures_;  // for each shard of each network
};

}  // namespace kernels
