// The kernels as XLA calls them. `../networks.py` and `../ppo.py` pass their arrays, in the
// order in which they are read here.
#include <numeric>

#include "call.h"
#include "epochs.h"

namespace kernels {
namespace {

Layout layout_named(const Call& call, std::string_view name, Index num_stds = 0) {
  auto widths = call.numbers(name);
  return Layout(widths.begin(), widths.size(), num_stds);
}

// A thread is woken only for work that takes several times as long as waking it.
Index threads_worth(Index multiplications) { return 1 + multiplications / (1 << 21); }

Inputs read_inputs(Arrays& arrays, Index size) {
  if (arrays.next_is<bool>()) return {nullptr, arrays.read<bool>(size)};
  return {arrays.read(size), nullptr};
}

// Packed weights, and inputs [samples, inputs] → outputs [samples * outputs].
void forward(const Call& call) {
  Layout layout = layout_named(call, "widths");
  Activation activation = activation_named(call.text("activation"));
  Index samples = call.number("samples"), width = layout.head.outputs, runs = call.runs();
  Index tiles = ceil_div(samples, kTileRows), worth = threads_worth(runs * samples * layout.size);

  Team team(call.pool, worth > 1 ? std::min({call.threads(), worth, runs * tiles}) : 1);
  team.each(runs * tiles, [&](Index task) {
    Arrays arrays(call, task / tiles);
    const float* weights = arrays.read(layout.size);
    Inputs inputs = read_inputs(arrays, samples * layout.inputs());
    Index first = task % tiles * kTileRows, rows = std::min(kTileRows, samples - first);
    int32_t chosen[kTileRows];
    std::iota(chosen, chosen + rows, first);

    Tile& tile = Tile::of_this_thread();
    tile.forward(layout, activation, weights, inputs, chosen, rows);
    float* outputs = arrays.write(samples * width) + first * width;
    for (Index k = 0; k < width; ++k) {
      for (Index row = 0; row < rows; ++row) outputs[row * width + k] = tile.outputs()[k][row];
    }
  });
}

// What `gradient` and `epochs` share: the networks, the loss's settings and the samples.
struct Problem {
  explicit Problem(const Call& call)
      : call(call),
        samples(call.number("samples")),
        size(call.number("minibatch_size")),
        actor(layout_named(call, "actor_widths", call.number("num_stds"))),
        critic(layout_named(call, "critic_widths")) {}

  Index useful_threads(Index minibatches) const {
    Index multiplications = 3 * minibatches * size * (actor.size + critic.size);
    return std::min(2 * shards_for(size), threads_worth(multiplications));
  }

  Gradient read_networks(Arrays& arrays) const {
    Gradient gradient(actor, critic, activation_named(call.text("activation")), size);
    for (Network& network : gradient.networks) {
      network.layout.pack(arrays.reader(), network.weights.data());
      network.inputs = read_inputs(arrays, samples * network.layout.inputs());
    }
    for (const Block& block : gradient.blocks) gradient.mirror(block);
    return gradient;
  }

  Objective read_objective(Arrays& arrays, Network& policy) const {
    Objective objective{};
    for (float* setting : {&objective.clip_eps, &objective.value_clip, &objective.ent_coef,
                           &objective.vf_coef, &objective.critic_l2}) {
      *setting = arrays.read_one();
    }
    objective.mask = arrays.read<bool>(samples);
    objective.valid = arrays.read<bool>(samples);
    for (const float** field :
         {&objective.old_log_prob, &objective.old_value, &objective.advantage, &objective.target}) {
      *field = arrays.read(samples);
    }
    if (actor.num_stds) {
      objective.distribution = read_gaussian(arrays, policy.weights.data() + actor.log_std);
    } else {
      objective.distribution = read_categorical(arrays);
    }
    return objective;
  }

  Gaussian read_gaussian(Arrays& arrays, const float* log_std) const {
    Gaussian found{};
    found.size = actor.num_stds;
    found.state_dependent = actor.head.outputs > found.size;
    found.log_std = log_std;
    found.action = arrays.read(samples * found.size);
    found.min_std = arrays.read_one();
    if (call.number("watches_kl")) {
      found.old_mean = arrays.read(samples * found.size);
      found.old_log_std = arrays.read(samples * found.size);
    }
    return found;
  }

  Categorical read_categorical(Arrays& arrays) const {
    auto sizes = call.numbers("choices");
    Categorical found{};
    found.sizes.assign(sizes.begin(), sizes.end());
    found.longest = *std::max_element(sizes.begin(), sizes.end());
    found.total = actor.head.outputs;
    found.action = arrays.read<int32_t>(samples * sizes.size());
    if (call.number("masked")) found.legal = arrays.read<bool>(samples * found.total);
    if (call.number("watches_kl")) {
      found.old_log_probs = arrays.read(samples * sizes.size() * found.longest);
    }
    return found;
  }

  const Call& call;
  Index samples, size;
  Layout actor, critic;
};

// One device's term of a minibatch's gradient. The counts are those of all devices.
void gradient(const Call& call) {
  Problem problem(call);
  std::vector<int32_t> all(problem.samples);
  std::iota(all.begin(), all.end(), 0);
  each_run(call, problem.useful_threads(1), [&](Arrays& arrays, Team& team) {
    Gradient gradient = problem.read_networks(arrays);
    Objective objective = problem.read_objective(arrays, gradient.networks[kActor]);
    float count = arrays.read_one(), valid = arrays.read_one();
    Minibatch minibatch{all.data(), problem.samples, count, valid, 0, 1};

    auto figures = gradient.compute(team, objective, minibatch);

    std::copy(figures.begin(), figures.end(), arrays.write(kNumFigures));
    for (Network& network : gradient.networks) {
      network.layout.unpack(network.gradients.data(), arrays.writer());
    }
  });
}

// A whole update, over `orders` [epochs, minibatches, minibatch_size].
void epochs(const Call& call) {
  Problem problem(call);
  Index num_epochs = call.number("epochs"), each = call.number("minibatches");
  Index steps = num_epochs * each, size = problem.size;
  bool standardize = call.number("standardize");
  each_run(call, problem.useful_threads(steps), [&](Arrays& arrays, Team& team) {
    Gradient gradient = problem.read_networks(arrays);
    Objective objective = problem.read_objective(arrays, gradient.networks[kActor]);
    const int32_t* orders = arrays.read<int32_t>(steps * size);
    StepSettings settings{};
    settings.apart = call.number("apart");
    for (float* setting : {&settings.lr, &settings.critic_lr, &settings.anneal, &settings.adam_eps,
                           &settings.max_grad_norm, &settings.target_kl, &settings.adaptive_kl}) {
      *setting = arrays.read_one();
    }
    Epochs training(gradient);
    training.schedule.factor = arrays.read_one();
    training.stopped = arrays.read_one<bool>();
    for (Role role : kRoles) {
      Adam& adam = training.adam[role];
      adam.count = arrays.read_one<int32_t>();
      gradient.networks[role].layout.pack(arrays.reader(), adam.mu.data());
      gradient.networks[role].layout.pack(arrays.reader(), adam.nu.data());
    }

    std::vector<Minibatch> minibatches(steps);
    team.each(steps, [&](Index i) {
      minibatches[i] = describe(objective, orders + i * size, size, standardize);
    });
    for (Index epoch = 0; epoch < num_epochs; ++epoch) {
      training.epoch(team, objective, settings, &minibatches[epoch * each], each);
    }

    float* totals = arrays.write(kNumFigures + 2);
    std::copy_n(training.totals.figures.begin(), kNumFigures, totals);
    totals[kNumFigures] = training.totals.grad_norm;
    totals[kNumFigures + 1] = training.totals.samples;
    *arrays.write(1) = training.schedule.factor;
    *arrays.write<bool>(1) = training.stopped;
    for (Role role : kRoles) {
      Adam& adam = training.adam[role];
      *arrays.write<int32_t>(1) = adam.count;
      for (Floats* packed : {&gradient.networks[role].weights, &adam.mu, &adam.nu}) {
        gradient.networks[role].layout.unpack(packed->data(), arrays.writer());
      }
    }
  });
}

// No exception may pass into XLA.
template <void (*kernel)(const Call&)>
ffi::Error guarded(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  try {
    kernel({pool, arguments, results, attributes});
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "A native kernel ran out of memory"};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
}

auto binding() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_forward, guarded<forward>, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_gradient, guarded<gradient>, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_epochs, guarded<epochs>, binding());

// The floats in the widest vector that both this processor and its operating system can use.
extern "C" int purejaxppo_widest_vector() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 16 : 8;
  }
#endif
  return 4;
}

#pragma GCC visibility pop

}  // namespace kernels
