// The kernels as XLA calls them. `../networks.py` and `../ppo.py` pass the arrays named here.
#include "call.h"
#include "epochs.h"

namespace kernels {
namespace {

// A thread is woken only for work that takes several times as long as waking it.
Index threads_worth(Index multiplications) { return 1 + multiplications / (1 << 21); }

// All columns of the batch.
Sequences whole_batch(const Call& call) {
  Index width = call.number("width");
  return {nullptr, width, call.number("length"), width};
}

// What a network sees, in all runs.
struct AllSeen {
  AllSeen(const Call& call, const Network& network, const Sequences& batch) {
    Index size = network.inputs;
    if (call.has(network.name + "/floats")) {
      floats = call.read(network.name + "/floats", batch.samples() * size);
    } else {
      booleans = call.read<bool>(network.name + "/booleans", batch.samples() * size);
      off = call.read_any(network.name + "/off", size);
      if (off.data) gap = call.read(network.name + "/gap", size);
    }
    if (!network.states.empty()) start = call.read<bool>("start", batch.samples());
    for (const State& state : network.states) {
      carry.push_back(call.read(state.name, batch.width * state.size));
    }
  }

  Seen of(Index run) const {
    Seen seen{floats.of(run), booleans.of(run), off.of(run), gap.of(run), start.of(run), {}};
    for (const auto& state : carry) seen.carry.push_back(state.of(run));
    return seen;
  }

  Array<const float> floats, off, gap;
  Array<const bool> booleans, start;
  std::vector<Array<const float>> carry;
};

// Flax's arrays as the one vector that `forward` takes.
void pack(const Call& call) {
  auto network = Network::of_this_thread(call.text("network"));
  for (Run run{call, 0}; run.number < call.runs(); ++run.number) {
    float* weights = run.write("weights", network->layout.size);
    std::fill_n(weights, network->layout.size, 0.0f);
    network->layout.pack(run.reader("params/"), weights);
  }
}

// One head's outputs [length, width, outputs], and the carry after each step.
void forward(const Call& call) {
  auto structure = Network::of_this_thread(call.text("network"));
  Sequences batch = whole_batch(call);
  Index size = structure->layout.size, width = structure->heads.at(0).size, runs = call.runs();
  AllSeen seen(call, *structure, batch);
  auto weights = call.read("weights", size);
  auto outputs = call.write("outputs", batch.samples() * width);
  std::vector<Array<float>> carries;
  for (const State& state : structure->states) {
    carries.push_back(call.write(state.name, batch.samples() * state.size));
  }

  Index tiles = batch.tiles(), worth = threads_worth(runs * batch.samples() * size);
  Team team(call.pool, worth > 1 ? std::min({call.threads(), worth, runs * tiles}) : 1);
  team.each(runs * tiles, [&](Index task) {
    Index run = task / tiles, tile = task % tiles;
    auto network = Network::of_this_thread(structure->description);
    Seen own = seen.of(run);
    Pass& pass = Pass::of_this_thread();
    pass.weights = weights.of(run);
    pass.gradient = nullptr;
    pass.seen = &own;
    pass.begin(batch, tile, tile, tile + 1);
    network->forward(pass);

    const int32_t* samples = pass.tile.samples.data();
    float* to = outputs.of(run);
    for (Index k = 0; k < width; ++k) {
      const float* from = network->heads[0].outputs[k];
      for (Index row = 0; row < pass.rows; ++row) to[samples[row] * width + k] = from[row];
    }
    for (size_t i = 0; i < carries.size(); ++i) {
      const State& state = network->states[i];
      to = carries[i].of(run);
      for (Index row = 0; row < pass.rows; ++row) {
        copy(state.after[row], state.size, to + samples[row] * state.size);
      }
    }
  });
}

// What `gradient` and `epochs` share: the networks, the loss's settings and the samples.
struct Problem {
  Problem(const Call& call, Index sequences) : call(call), batch(whole_batch(call)), like(batch) {
    for (const char* role : kRoleNames) {
      if (call.has_attribute(role)) networks.push_back(Network::of_this_thread(call.text(role)));
    }
    like.count = sequences;
    shards = shards_for(like, networks.size());
  }

  Index useful_threads(Index minibatches) const {
    Index size = 0;
    for (const auto& network : networks) size += network->layout.size;
    Index tasks = networks.size() * shards;
    return std::min(tasks, threads_worth(3 * minibatches * like.samples() * size));
  }

  Gradient read_networks(const Run& run) const {
    Gradient gradient(networks, shards);
    for (Trained& network : gradient.networks) {
      network.layout().pack(run.reader("params/"), network.weights.data());
      network.seen = AllSeen(call, *network.structure, batch).of(run.number);
    }
    for (const Block& block : gradient.blocks) gradient.mirror(block);
    return gradient;
  }

  Objective read_objective(const Run& run, Trained& actor) const {
    Index samples = batch.samples();
    Objective objective{};
    objective.clip_eps = run.setting("clip_eps", INFINITY);
    objective.value_clip = run.setting("value_clip", INFINITY);
    objective.ent_coef = run.setting("ent_coef", 0);
    objective.vf_coef = *run.read("vf_coef");
    objective.critic_l2 = run.setting("critic_l2", 0);
    objective.mask = run.read<bool>("mask", samples);
    objective.valid = run.read<bool>("valid", samples);
    objective.old_log_prob = run.read("log_prob", samples);
    objective.old_value = run.read("value", samples);
    objective.advantage = run.read("advantage", samples);
    objective.target = run.read("target", samples);
    if (call.has_attribute("choices")) {
      objective.distribution = read_categorical(run);
    } else {
      objective.distribution = read_gaussian(run, actor.weights.data());
    }
    return objective;
  }

  Gaussian read_gaussian(const Run& run, const float* weights) const {
    const Network& actor = *networks[0];
    Gaussian found{};
    found.size = actor.log_std.columns;
    found.state_dependent = actor.heads[0].size > found.size;
    found.squashed = call.has("noise");
    found.log_std = actor.log_std.in(weights).data;
    found.min_std = run.setting("min_std", 0);
    found.action = run.read("action", batch.samples() * found.size);
    found.old_mean = run.read_any("dist/mean", batch.samples() * found.size);
    if (found.old_mean) found.old_log_std = run.read("dist/log_std", batch.samples() * found.size);
    return found;
  }

  Categorical read_categorical(const Run& run) const {
    auto sizes = call.numbers("choices");
    Index choices = batch.samples() * sizes.size();
    Categorical found{};
    found.sizes.assign(sizes.begin(), sizes.end());
    found.longest = *std::max_element(sizes.begin(), sizes.end());
    found.total = networks[0]->heads[0].size;
    found.action = run.read<int32_t>("action", choices);
    found.legal = run.read_any<bool>("action_mask", batch.samples() * found.total);
    found.old_log_probs = run.read_any("dist/log_probs", choices * found.longest);
    return found;
  }

  // For one minibatch.
  Index noise_size() const { return like.samples() * networks[0]->log_std.columns; }

  const Call& call;
  Sequences batch, like;  // the second has a minibatch's shape
  std::vector<std::shared_ptr<const Network>> networks;
  Index shards;
};

std::string metric(int figure) { return std::string("metrics/") + kFigureNames[figure]; }

// One device's term of a minibatch's gradient. The counts are those of all devices.
void gradient(const Call& call) {
  Problem problem(call, call.number("width"));
  each_run(call, problem.useful_threads(1), [&](const Run& run, Team& team) {
    Gradient gradient = problem.read_networks(run);
    Objective objective = problem.read_objective(run, gradient.networks[0]);
    const float* noise = run.read_any("noise", problem.noise_size());
    Minibatch minibatch{problem.batch, noise, *run.read("count"), *run.read("count_valid"), 0, 1};

    auto figures = gradient.compute(team, objective, minibatch);

    for (int i = 0; i < kNumFigures; ++i) *run.write(metric(i)) = figures[i];
    for (Trained& network : gradient.networks) {
      network.layout().unpack(network.gradients.data(), run.writer("grads/"));
    }
  });
}

StepSettings read_step_settings(const Run& run) {
  StepSettings settings{};
  settings.lr = *run.read("lr");
  settings.apart = run.call.has("critic_lr");
  settings.critic_lr = run.setting("critic_lr", 0);
  settings.anneal = *run.read("anneal");
  settings.adam_eps = *run.read("adam_eps");
  settings.max_grad_norm = run.setting("max_grad_norm", INFINITY);
  settings.target_kl = run.setting("target_kl", INFINITY);
  settings.adaptive_kl = run.setting("adaptive_kl", 0);
  return settings;
}

// A whole update, over the sequences of `orders` [epochs, minibatches, minibatch_size].
void epochs(const Call& call) {
  Index num_epochs = call.number("epochs"), each = call.number("minibatches");
  Index steps = num_epochs * each, size = call.number("minibatch_size");
  bool standardize = call.number("standardize");
  Problem problem(call, size);
  each_run(call, problem.useful_threads(steps), [&](const Run& run, Team& team) {
    Gradient gradient = problem.read_networks(run);
    Objective objective = problem.read_objective(run, gradient.networks[0]);
    StepSettings settings = read_step_settings(run);
    Epochs training(gradient);
    training.schedule.factor = *run.read("factor");
    training.stopped = *run.read<bool>("stopped");
    for (Role role : kRoles) {
      training.adam[role].count = *run.read<int32_t>(std::string("count/") + kRoleNames[role]);
    }
    for (Trained& network : gradient.networks) {
      network.mu = Floats(network.layout().size);
      network.nu = Floats(network.layout().size);
      network.layout().pack(run.reader("mu/"), network.mu.data());
      network.layout().pack(run.reader("nu/"), network.nu.data());
    }

    const int32_t* orders = run.read<int32_t>("orders", steps * size);
    const float* noise = run.read_any("noise", steps * problem.noise_size());
    std::vector<Minibatch> minibatches(steps);
    team.each(steps, [&](Index i) {
      Sequences sequences = problem.like;
      sequences.chosen = orders + i * size;
      const float* own = noise ? noise + i * problem.noise_size() : nullptr;
      minibatches[i] = describe(objective, sequences, own, standardize);
    });
    for (Index epoch = 0; epoch < num_epochs; ++epoch) {
      training.epoch(team, objective, settings, &minibatches[epoch * each], each);
    }

    training.totals.resize(steps);  // with zeros for those that were skipped
    auto write = [&](std::string_view name, auto total) {
      std::transform(training.totals.begin(), training.totals.end(), run.write(name, steps), total);
    };
    write("samples", [](const Totals& x) { return x.samples; });
    write("metrics/grad_norm", [](const Totals& x) { return x.grad_norm; });
    write("metrics/actor_grad_norm", [](const Totals& x) { return x.actor_grad_norm; });
    write("metrics/critic_grad_norm", [](const Totals& x) { return x.critic_grad_norm; });
    for (int i = 0; i < kNumFigures; ++i) {
      write(metric(i), [i](const Totals& x) { return x.figures[i]; });
    }
    *run.write("factor") = training.schedule.factor;
    *run.write<bool>("stopped") = training.stopped;
    for (Role role : kRoles) {
      *run.write<int32_t>(std::string("count/") + kRoleNames[role]) = training.adam[role].count;
    }
    for (Trained& network : gradient.networks) {
      network.layout().unpack(network.weights.data(), run.writer("params/"));
      network.layout().unpack(network.mu.data(), run.writer("mu/"));
      network.layout().unpack(network.nu.data(), run.writer("nu/"));
    }
  });
}

// No exception may pass into XLA.
template <void (*kernel)(const Call&)>
ffi::Error guarded(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                   ffi::Dictionary attributes) {
  try {
    Call call(pool, arguments, results, attributes);
    kernel(call);
    if (call.runs()) call.check_all_were_used();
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

XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_pack, guarded<pack>, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_forward, guarded<forward>, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_gradient, guarded<gradient>, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(purejaxppo_epochs, guarded<epochs>, binding());

// The floats that `pack` gives, or 0 for a description that it will refuse.
extern "C" int64_t purejaxppo_packed_size(const char* description) {
  try {
    return Network(description).layout.size;
  } catch (const std::exception&) {
    return 0;
  }
}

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
