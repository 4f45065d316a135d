// PPO's loss and its derivative in the networks' outputs: the twin of `algorithms/loss.py`, and of
// the standardising of a minibatch's advantages in `algorithms/scaling.py`.
#pragma once

#include <array>
#include <variant>

#include "distributions.h"
#include "tile.h"

namespace kernels {

// A setting that is off has the value at which it does nothing.
struct Objective {
  float clip_eps, value_clip, ent_coef, vf_coef, critic_l2;
  const bool *mask, *valid;  // what the actor and the critic learn from. These six are [samples]
  const float *old_log_prob, *old_value, *advantage, *target;
  std::variant<Categorical, Gaussian> distribution;
};

struct Minibatch {
  Sequences sequences;
  const float* noise;     // as in `Lanes`
  float count;            // of the samples that count
  float valid;            // and of those that the critic learns from
  float mean, deviation;  // by which advantages are standardised
};

// Each is a mean, times the samples that count.
enum Figure { kPolicyLoss, kValueLoss, kEntropy, kApproxKl, kClipFraction, kKl, kNumFigures };
constexpr const char* kFigureNames[] = {"policy_loss", "value_loss",    "entropy",
                                        "approx_kl",   "clip_fraction", "kl"};
using FigureSums = std::array<Vec, kNumFigures>;

inline Lanes lanes_of(const Tile& tile, Index first, const bool* mask, const float* noise) {
  Lanes lanes{{}, {}, {}, noise};
  std::memcpy(&lanes.samples, &tile.samples[first], sizeof(Ints));
  std::memcpy(&lanes.places, &tile.places[first], sizeof(Ints));
  lanes.counts = first_lanes(tile.rows - first) & (gather(mask, lanes.samples) > 0);
  return lanes;
}

inline Minibatch describe(const Objective& objective, Sequences sequences, const float* noise,
                          bool standardize) {
  Minibatch minibatch{sequences, noise, 0, 0, 0, 1};
  thread_local Tile all;
  all.fill(sequences, 0, sequences.count);
  Vec count{}, valid{}, total{}, squares{};
  for (Index first = 0; first < all.rows; first += kLanes) {
    Lanes lanes = lanes_of(all, first, objective.mask, noise);
    count += lanes.masked(splat(1));
    valid += lanes_of(all, first, objective.valid, noise).masked(splat(1));
    total += lanes.masked(gather(objective.advantage, lanes.samples));
  }
  minibatch.count = sum(count);
  minibatch.valid = sum(valid);
  if (!standardize || all.rows == 1) return minibatch;

  float share = 1 / std::max(minibatch.count, 1.0f);
  minibatch.mean = sum(total) * share;
  for (Index first = 0; first < all.rows; first += kLanes) {
    Lanes lanes = lanes_of(all, first, objective.mask, noise);
    Vec gap = lanes.masked(gather(objective.advantage, lanes.samples) - minibatch.mean);
    squares += gap * gap;
  }
  minibatch.deviation = std::sqrt(sum(squares) * share) + 1e-8f;
  return minibatch;
}

// -min(ρA, clip(ρ, 1 - ε, 1 + ε)A) - ent_coef · H
template <typename Distribution>
void actor_loss(const Objective& objective, const Distribution& distribution,
                const Minibatch& minibatch, const Lanes& lanes, Rows outputs, Rows kept,
                float* log_std_gradient, FigureSums& figures) {
  Measures now = distribution.measure(outputs, lanes, kept);
  Vec advantage = gather(objective.advantage, lanes.samples);
  advantage = (advantage - minibatch.mean) / minibatch.deviation;
  Vec log_ratio = lanes.masked(now.log_prob - gather(objective.old_log_prob, lanes.samples));
  Vec ratio = exp(log_ratio), plain = ratio * advantage;
  Vec clipped = clip(ratio, 1 - objective.clip_eps, 1 + objective.clip_eps) * advantage;
  Mask is_clipped = clipped < plain;

  figures[kPolicyLoss] -= lanes.masked(is_clipped ? clipped : plain);
  figures[kEntropy] += lanes.masked(now.entropy);
  figures[kApproxKl] += ratio - 1 - log_ratio;
  figures[kClipFraction] += abs(ratio - 1) > objective.clip_eps ? splat(1) : Vec{};
  figures[kKl] += lanes.masked(now.kl);

  Vec weight = lanes.masked(splat(1 / std::max(minibatch.count, 1.0f)));
  Vec by_log_prob = lanes.masked((is_clipped ? Vec{} : -weight) * advantage * ratio);
  distribution.backward(outputs, lanes.samples, kept, by_log_prob, -objective.ent_coef * weight,
                        log_std_gradient);
}

// vf_coef · ½ max((V - R)², (clip(V, V_old - c, V_old + c) - R)²)
inline void critic_loss(const Objective& objective, const Minibatch& minibatch, const Lanes& lanes,
                        float* outputs, FigureSums& figures) {
  Vec value = load(outputs), old = gather(objective.old_value, lanes.samples);
  Vec target = gather(objective.target, lanes.samples), error = value - target;
  Vec held = clip(value, old - objective.value_clip, old + objective.value_clip) - target;
  Mask is_held = abs(held) > abs(error);
  error = is_held ? held : error;

  Vec share = lanes.masked(splat(1 / std::max(minibatch.valid, 1.0f)));
  figures[kValueLoss] += lanes.masked(0.5f * minibatch.count * share * error * error);
  Vec weight = objective.vf_coef * share;
  store(outputs, is_held ? Vec{} : weight * error);
}

}  // namespace kernels
