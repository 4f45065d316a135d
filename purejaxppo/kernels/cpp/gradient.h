// The gradient of the loss on one minibatch, for actor and critic.
//
// The work is cut into shards of samples and blocks of parameters. The cuts depend on the shapes
// alone, and their results are added in order, so the number of threads changes no bit.
#pragma once

#include "network.h"
#include "objective.h"
#include "team.h"

namespace kernels {

// Each shard has a gradient of its own to clear and to add up, so it must be worth that.
inline Index shards_for(const Sequences& minibatch, Index networks) {
  return std::clamp<Index>(minibatch.samples() / (128 * networks), 1,
                           std::min<Index>(minibatch.tiles(), 32));
}

// One run's numbers for a network.
struct Trained {
  Trained(std::shared_ptr<const Network> given, Index shards)
      : structure(std::move(given)),
        weights(layout().size),
        transposes(layout().transposes_size),
        gradients(shards * layout().size) {}

  const Layout& layout() const { return structure->layout; }

  std::shared_ptr<const Network> structure;
  Seen seen{};
  Floats weights, transposes;
  Floats gradients;  // the first shard's becomes the total
  Floats mu, nu;     // Adam's
};

// Some rows of a matrix of parameters. Each is written by one thread, so no two share a cache line.
struct alignas(4 * kLine) Block {
  Index first() const { return matrix.place + first_row * matrix.stride; }
  Index end() const { return matrix.place + end_row * matrix.stride; }

  Index network;
  Matrix matrix;
  Index first_row, end_row;
  float squares;  // of its gradient
};

class Gradient {
 public:
  using Figures = std::array<float, kNumFigures>;

  // A shared torso is one network with both heads.
  Gradient(const std::vector<std::shared_ptr<const Network>>& structures, Index shards)
      : shards_(shards), figures_(structures.size() * shards) {
    constexpr Index kBlockSize = 8192;
    for (const auto& structure : structures) {
      for (const Matrix& matrix : structure->layout.matrices) {
        Index step = round_up(ceil_div(kBlockSize, matrix.stride), kLine);
        for (Index row = 0; row < matrix.rows; row += step) {
          blocks.push_back(
              {Index(networks.size()), matrix, row, std::min(row + step, matrix.rows), 0});
        }
      }
      networks.emplace_back(structure, shards);
    }
  }

  // After a block's weights have changed.
  void mirror(const Block& block) {
    if (block.matrix.mirror < 0) return;
    Trained& network = networks[block.network];
    Rows from = block.matrix.in(network.weights.data());
    Rows to = block.matrix.transposed_in(network.transposes.data());
    for (Index row = block.first_row; row < block.end_row; row += kLanes) {
      for (Index column = 0; column < block.matrix.columns; column += kLanes) {
        transpose(from[row] + column, from.stride, to[column] + row, to.stride);
      }
    }
  }

  // Fills each network's `gradients`, and each block's `squares`.
  Figures compute(Team& team, const Objective& objective, const Minibatch& minibatch) {
    bool whole = shards_ == 1;  // then no task needs another's result
    team.each(figures_.size(), [&](Index task) {
      figures_[task] = shard_gradient(objective, minibatch, task / shards_, task % shards_);
      for (size_t i = 0; whole && i < blocks.size(); ++i) {
        if (blocks[i].network == task) add_shards(blocks[i], objective.critic_l2);
      }
    });
    if (!whole) {
      team.each(blocks.size(), [&](Index task) { add_shards(blocks[task], objective.critic_l2); });
    }

    Figures totals{};
    for (const Figures& figures : figures_) {
      for (int i = 0; i < kNumFigures; ++i) totals[i] += figures[i];
    }
    return totals;
  }

  std::vector<Trained> networks;
  std::vector<Block> blocks;

 private:
  Figures shard_gradient(const Objective& objective, const Minibatch& minibatch, Index number,
                         Index shard) {
    Trained& trained = networks[number];
    auto network = Network::of_this_thread(trained.structure->description);
    Pass& pass = Pass::of_this_thread();
    pass.weights = trained.weights.data();
    pass.transposes = trained.transposes.data();
    pass.gradient = trained.gradients.data() + shard * trained.layout().size;
    pass.seen = &trained.seen;
    std::fill_n(pass.gradient, trained.layout().size, 0.0f);

    FigureSums sums{};
    Index tiles = minibatch.sequences.tiles();
    Index from = tiles * shard / shards_, to = tiles * (shard + 1) / shards_;
    for (Index i = from; i < to; ++i) {
      pass.begin(minibatch.sequences, i, from, to);
      network->forward(pass);
      for (const Head& head : network->heads) {
        auto actor = [&](const auto& distribution) {
          Rows kept = pass.take(distribution.kept_rows(), kLanes);
          for (Index row = 0; row < pass.rows; row += kLanes) {
            Lanes lanes = lanes_of(pass.tile, row, objective.mask, minibatch.noise);
            actor_loss(objective, distribution, minibatch, lanes, head.outputs.from(0, row), kept,
                       network->log_std.in(pass.gradient).data, sums);
          }
        };
        if (head.role == kActor) std::visit(actor, objective.distribution);
        for (Index row = 0; head.role == kCritic && row < pass.rows; row += kLanes) {
          Lanes lanes = lanes_of(pass.tile, row, objective.valid, nullptr);
          critic_loss(objective, minibatch, lanes, head.outputs.data + row, sums);
        }
      }
      network->backward(pass);
    }

    Figures figures;
    std::transform(sums.begin(), sums.end(), figures.begin(), sum);
    return figures;
  }

  void add_shards(Block& block, float critic_l2) {
    Trained& network = networks[block.network];
    float *total = network.gradients.data(), *weights = network.weights.data();
    float decay = block.matrix.role == kCritic ? 2 * critic_l2 : 0;
    Index size = network.layout().size, shards = shards_;
    Vec squares{};
    for (Index i = block.first(), end = block.end(); i < end; i += kLanes) {
      Vec x = load(total + i);
      for (Index shard = 1; shard < shards; ++shard) x += load(total + shard * size + i);
      if (decay != 0) x += decay * load(weights + i);
      store(total + i, x);
      squares += x * x;
    }
    block.squares = sum(squares);
  }

  Index shards_;
  std::vector<Figures> figures_;  // for each shard of each network
};

}  // namespace kernels
