// Action distributions for a vector of samples: the twins of those in `maths/distributions.py`.
//
// `measure` reads the actor's outputs. `backward` replaces them by the derivatives of a loss, given
// those in the log-probability and in the entropy.
#pragma once

#include <cmath>

#include "product.h"

namespace kernels {

// One vector of a tile's samples. Past its end, the last one repeats and does not count.
struct Lanes {
  Vec masked(Vec x) const { return counts ? x : Vec{}; }

  Ints samples, places;  // in the batch, and in the minibatch
  Mask counts;
  const float* noise;  // [the minibatch's size, dimensions], for an entropy that is estimated
};

struct Measures {
  Vec log_prob, entropy, kl;  // the KL is KL(old‖new)
};

// eˣ - 1 - x, for a KL's terms. Near 0 the plain form would leave only rounding, and `adaptive_kl`
// must see that a policy has not moved.
inline Vec small_excess(Vec x) { return x * x * polynomial(x, 1.f / 2, 1.f / 6, 1.f / 24); }
inline Mask is_small(Vec x) { return abs(x) < 0.03f; }

// One or more choices, whose logits lie end to end.
struct Categorical {
  static constexpr float kImpossible = -1e9f;

  std::vector<Index> sizes;
  Index longest, total;
  const int32_t* action;       // [samples, choices]
  const bool* legal;           // [samples, total], or null
  const float* old_log_probs;  // [samples, choices, longest], or null for no KL

  // It leaves log-probabilities in `outputs`, and each choice's entropy in `kept`.
  Measures measure(Rows outputs, const Lanes& lanes, Rows kept) const {
    Ints samples = lanes.samples;
    Measures found{};
    each_choice([&](Index choice, Index first, Index size) {
      Rows logits{outputs[first], outputs.stride};
      Vec largest = splat(-INFINITY), normalizer{}, entropy{};
      for (Index k = 0; k < size; ++k) {
        Vec logit = is_legal(samples, first + k) ? load(logits[k]) : splat(kImpossible);
        store(logits[k], logit);
        largest = logit > largest ? logit : largest;
      }
      for (Index k = 0; k < size; ++k) normalizer += exp(load(logits[k]) - largest);

      Vec taken = gather(action + choice, samples, sizes.size()), offset = log(normalizer);
      for (Index k = 0; k < size; ++k) {
        Vec log_prob = load(logits[k]) - largest - offset, prob = exp(log_prob);
        store(logits[k], log_prob);
        found.log_prob += taken == float(k) ? log_prob : Vec{};
        entropy -= prob * log_prob;
        if (!old_log_probs) continue;
        // Σ p′ - p is 0, and adding it makes each term second-order.
        Vec old = gather(old_log_probs + choice * longest + k, samples, sizes.size() * longest);
        Vec rise = log_prob - old, old_prob = exp(old);
        found.kl += is_small(rise) ? old_prob * small_excess(rise) : prob - old_prob * (1 + rise);
      }
      store(kept[choice], entropy);
      found.entropy += entropy;
    });
    return found;
  }

  // ∂ log π(a) / ∂zₖ = [k = a] - pₖ        ∂H / ∂zₖ = -pₖ(log pₖ + H)
  void backward(Rows outputs, Ints samples, Rows kept, Vec by_log_prob, Vec by_entropy,
                float* /* log_std_gradient */) const {
    each_choice([&](Index choice, Index first, Index size) {
      Vec taken = gather(action + choice, samples, sizes.size()), entropy = load(kept[choice]);
      for (Index k = 0; k < size; ++k) {
        Vec log_prob = load(outputs[first + k]);
        Vec slope = (taken == float(k) ? by_log_prob : Vec{}) -
                    exp(log_prob) * (by_log_prob + by_entropy * (log_prob + entropy));
        store(outputs[first + k], is_legal(samples, first + k) ? slope : Vec{});
      }
    });
  }

  Index kept_rows() const { return sizes.size(); }

 private:
  template <typename Visit>
  void each_choice(Visit visit) const {
    for (Index choice = 0, first = 0; first < total; first += sizes[choice++]) {
      visit(choice, first, sizes[choice]);
    }
  }

  Mask is_legal(Ints samples, Index k) const {
    return legal ? gather(legal + k, samples, total) > 0 : ~Mask{};
  }
};

// log(1 - tanh²x), in a form that is finite where tanh rounds to 1.
inline Vec log_tanh_slope(Vec x) { return 2 * (0.69314718f - abs(x) - log(1 + exp(-2 * abs(x)))); }

// A diagonal Gaussian, or its tanh. The outputs are the means, and then any additions to `log_std`.
struct Gaussian {
  Index size;
  bool state_dependent, squashed;
  float min_std;                        // 0 for no floor
  const float* action;                  // [samples, size]
  const float *old_mean, *old_log_std;  // the same, or null for no KL
  const float* log_std;                 // [size], among the weights

  // It leaves z = (a - μ) / σ in `outputs`, and what else `backward` needs in `kept`.
  Measures measure(Rows outputs, const Lanes& lanes, Rows kept) const {
    Ints samples = lanes.samples;
    constexpr float kHalfLogTwoPi = 0.918938533f;
    Measures found{};
    for (Index d = 0; d < size; ++d) {
      Vec mean = load(outputs[d]), floor_slope = splat(1);
      Vec log_sigma = log_std[d] + (state_dependent ? load(outputs[size + d]) : Vec{});
      if (min_std > 0) {  // σ = eˢ + min_std
        Vec above = log_sigma - std::log(min_std);
        floor_slope = sigmoid(above);
        log_sigma = (above < 0 ? splat(std::log(min_std)) : log_sigma) + log(1 + exp(-abs(above)));
      }
      Vec taken = gather(action + d, samples, size);
      Vec precision = exp(-log_sigma), z = (taken - mean) * precision;
      found.log_prob -= 0.5f * z * z + log_sigma + kHalfLogTwoPi;
      found.entropy += log_sigma + (kHalfLogTwoPi + 0.5f);
      store(outputs[d], z);
      Rows own = kept.from(kKept * d);
      store(own[kPrecision], precision);
      store(own[kFloorSlope], floor_slope);
      if (squashed) {  // H gains log(1 - tanh²u), at one sample u = μ + σε
        Vec offset = exp(log_sigma) * gather(lanes.noise + d, lanes.places, size);
        found.log_prob -= log_tanh_slope(taken);
        found.entropy += log_tanh_slope(mean + offset);
        store(own[kOffset], offset);
        store(own[kBySample], -2 * tanh(mean + offset));
      }
      if (!old_mean) continue;
      Vec shift = (gather(old_mean + d, samples, size) - mean) * precision;
      Vec x = 2 * (gather(old_log_std + d, samples, size) - log_sigma);
      found.kl += 0.5f * ((is_small(x) ? small_excess(x) : exp(x) - 1 - x) + shift * shift);
    }
    return found;
  }

  // ∂ log π(a) / ∂μ = z / σ        ∂ log π(a) / ∂ log σ = z² - 1        ∂H / ∂ log σ = 1
  void backward(Rows outputs, Ints /* samples */, Rows kept, Vec by_log_prob, Vec by_entropy,
                float* log_std_gradient) const {
    for (Index d = 0; d < size; ++d) {
      Vec z = load(outputs[d]), by_z = by_log_prob * z;
      Rows own = kept.from(kKept * d);
      Vec by_mean = by_z * load(own[kPrecision]), by_log_std = by_z * z - by_log_prob + by_entropy;
      if (squashed) {
        Vec by_sample = by_entropy * load(own[kBySample]);
        by_mean += by_sample;
        by_log_std += by_sample * load(own[kOffset]);
      }
      by_log_std *= load(own[kFloorSlope]);
      store(outputs[d], by_mean);
      if (state_dependent) store(outputs[size + d], by_log_std);
      log_std_gradient[d] += sum(by_log_std);
    }
  }

  enum Kept { kPrecision, kFloorSlope, kOffset, kBySample, kKept };
  Index kept_rows() const { return kKept * size; }
};

}  // namespace kernels
