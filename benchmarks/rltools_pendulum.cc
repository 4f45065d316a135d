// RLtools' PPO on its own Pendulum. The settings are macros, which `side_rltools.py` defines.
// It trains once, and prints its figures as JSON.

// The order matters: the layers' BLAS forms must be declared before the networks that call them.
// clang-format off
#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>
// clang-format on

#include <chrono>
#include <cstdio>
#include <memory>

namespace ppo = rl_tools::rl::algorithms::ppo;
namespace environments = rl_tools::rl::environments;

using Device = rl_tools::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Floats = rl_tools::numeric_types::Policy<float>;
using Random = Device::SPEC::RANDOM::ENGINE<>;
using Pendulum = environments::Pendulum<environments::pendulum::Specification<float, Index>>;

constexpr Index kRollout = OUR_NUM_ENVS * OUR_NUM_STEPS;

struct Settings : ppo::loop::core::DefaultParameters<Floats, Index, Pendulum> {
  static constexpr Index N_ENVIRONMENTS = OUR_NUM_ENVS;
  static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = OUR_NUM_STEPS;
  static constexpr Index BATCH_SIZE = kRollout / OUR_NUM_MINIBATCHES;
  static constexpr Index EPISODE_STEP_LIMIT = Pendulum::EPISODE_STEP_LIMIT;
  static constexpr Index ACTOR_HIDDEN_DIM = OUR_WIDTH, ACTOR_NUM_LAYERS = OUR_DEPTH + 1;
  static constexpr Index CRITIC_HIDDEN_DIM = OUR_WIDTH, CRITIC_NUM_LAYERS = OUR_DEPTH + 1;

  struct OPTIMIZER_PARAMETERS : rl_tools::nn::optimizers::adam::DEFAULT_PARAMETERS_PYTORCH<Floats> {
    static constexpr float ALPHA = OUR_LR;
  };

  struct PPO_PARAMETERS : ppo::DefaultParameters<Floats, Index, BATCH_SIZE> {
    static constexpr Index N_EPOCHS = OUR_UPDATE_EPOCHS;
    static constexpr float GAMMA = OUR_GAMMA, LAMBDA = OUR_GAE_LAMBDA;
    static constexpr float EPSILON_CLIP = OUR_CLIP_EPS, INITIAL_ACTION_STD = OUR_INIT_STD;
    static constexpr float ACTION_ENTROPY_COEFFICIENT = OUR_ENT_COEF;
  };
};

using Loop = ppo::loop::core::Config<Floats, Index, Random, Pendulum, Settings>;

int main() {
  Device device;
  auto state = std::make_unique<Loop::State<Loop>>();
  rl_tools::malloc(device, *state);

  auto began = std::chrono::steady_clock::now();
  rl_tools::init(device, *state, 0);
  while (state->step < OUR_TOTAL_TIMESTEPS / kRollout) rl_tools::step(device, *state);
  std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - began;

  // An optimiser's age starts at 1, and the two together grow by one for each network's step.
  Index ages = rl_tools::get(device, state->actor_optimizer.age, 0) +
               rl_tools::get(device, state->critic_optimizer.age, 0);
  double rewards = 0;
  for (Index i = 0; i < kRollout; ++i) {
    rewards += rl_tools::get(state->on_policy_runner_dataset.rewards, i, 0);
  }
  std::printf(R"({"seconds": %.6f, "env_steps": %zu, "gradient_steps": %zu, "final_return": %f})",
              seconds.count(), state->on_policy_runner.step, (ages - 2) / 2,
              rewards / kRollout * Pendulum::EPISODE_STEP_LIMIT);
  rl_tools::free(device, *state);
}
