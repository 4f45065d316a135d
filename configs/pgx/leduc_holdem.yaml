env: pgx/leduc_holdem
env_params:
  show_player: true
total_timesteps: 16_000_000
num_envs: 512
num_steps: 16
hidden: [64]
rnn_size: 32
activation: relu
num_minibatches: 4
update_epochs: 1
lr: 0.004
gamma: 1.0
# The critic does not see the hidden cards, which would bias a shorter trace.
gae_lambda: 1.0
# Much entropy keeps self-play from circling around the equilibrium.
ent_coef: 0.5
final_ent_coef: 0.15
normalize_obs: false
normalize_reward: false
normalize_value: false
normalize_advantages: null
adam_eps: 1.0e-5
