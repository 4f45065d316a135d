// Epochs of clipped Adam steps, with the KL controls: the twin of `PPO.epochs` in
// `algorithms/ppo.py`, of `algorithms/optimizer.py` and of `algorithms/kl_control.py`.
#pragma once

#include "gradient.h"

namespace kernels {

// A setting that is off has the value at which it does nothing. For `adaptive_kl` that is 0.
struct StepSettings {
  float lr, critic_lr, anneal, adam_eps, max_grad_norm, target_kl, adaptive_kl;
  bool apart;  // the critic has an optimiser of its own
};

// What the KL has done to `lr`.
struct Schedule {
  float factor;

  float rate(const StepSettings& settings, Role role) const {
    if (role == kCritic && settings.apart) return settings.critic_lr * settings.anneal;
    float rate = settings.lr * settings.anneal * factor;
    return settings.adaptive_kl > 0 ? bounded(rate) : rate;
  }

  void adapt(const StepSettings& settings, float kl) {
    float wanted = settings.adaptive_kl, lr = settings.lr;
    float change = kl > 2 * wanted ? 1 / 1.5f : kl < wanted / 2 && kl > 1e-7f ? 1.5f : 1;
    if (wanted > 0 && lr > 0) factor = bounded(bounded(lr * factor) * change) / lr;
  }

  static float bounded(float rate) { return rate > 0 ? std::clamp(rate, 1e-5f, 1e-2f) : 0; }
};

// Adam (arXiv 1412.6980), with optax's constants, for the parameters of one role.
struct Adam {
  void begin_step(float rate, float gradient_scale) {
    count += count < INT32_MAX;
    scale_ = gradient_scale;
    step_ = rate / (1 - std::pow(0.9f, float(count)));
    debias_ = 1 / (1 - std::pow(0.999f, float(count)));
  }

  // m = β₁m + (1 - β₁)g        v = β₂v + (1 - β₂)g²        θ -= rate · m̂ / (√v̂ + ε)
  void step(const Block& block, Trained& network, float eps) const {
    float *first = network.mu.data(), *second = network.nu.data();
    float *gradient = network.gradients.data(), *weights = network.weights.data();
    float scale = scale_, step = step_, debias = debias_;
    for (Index i = block.first(), end = block.end(); i < end; i += kLanes) {
      Vec g = scale * load(gradient + i);
      Vec m = 0.9f * load(first + i) + 0.1f * g, v = 0.999f * load(second + i) + 0.001f * (g * g);
      store(first + i, m);
      store(second + i, v);
      add_to(weights + i, -step * (m / (sqrt(v * debias) + eps)));
    }
  }

  int32_t count = 0;

 private:
  float scale_ = 0, step_ = 0, debias_ = 0;
};

// Of one minibatch. Each but the first is a mean, times the samples that count.
struct Totals {
  float samples, grad_norm, actor_grad_norm, critic_grad_norm;
  Gradient::Figures figures;
};

class Epochs {
 public:
  explicit Epochs(Gradient& gradient) : gradient_(gradient) {}

  void epoch(Team& team, const Objective& objective, const StepSettings& settings,
             const Minibatch* minibatches, Index count) {
    if (stopped) return;
    double kl = 0, samples = 0;
    for (Index i = 0; i < count; ++i) {
      totals.push_back(step(team, objective, settings, minibatches[i]));
      kl += totals.back().figures[kKl];
      samples += totals.back().samples;
    }
    stopped = kl / std::max(samples, 1.0) > 1.5f * settings.target_kl;
  }

  std::array<Adam, 2> adam;  // for each role
  Schedule schedule{1};
  bool stopped = false;
  std::vector<Totals> totals;  // of each step that was taken

 private:
  Totals step(Team& team, const Objective& objective, const StepSettings& settings,
              const Minibatch& minibatch) {
    Gradient::Figures figures = gradient_.compute(team, objective, minibatch);
    schedule.adapt(settings, figures[kKl] / std::max(minibatch.count, 1.0f));

    float squares[2] = {};
    for (const Block& block : gradient_.blocks) squares[block.matrix.role] += block.squares;
    float whole_norm = std::sqrt(squares[kActor] + squares[kCritic]);
    for (Role role : kRoles) {
      float norm = settings.apart ? std::sqrt(squares[role]) : whole_norm;
      float limit = settings.max_grad_norm;
      adam[role].begin_step(schedule.rate(settings, role), norm <= limit ? 1 : limit / norm);
    }
    team.each(gradient_.blocks.size(), [&](Index task) {
      const Block& block = gradient_.blocks[task];
      adam[block.matrix.role].step(block, gradient_.networks[block.network], settings.adam_eps);
      gradient_.mirror(block);
    });
    float samples = minibatch.count;
    return {samples, samples * whole_norm, samples * std::sqrt(squares[kActor]),
            samples * std::sqrt(squares[kCritic]), figures};
  }

  Gradient& gradient_;
};

}  // namespace kernels
