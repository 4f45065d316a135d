env: pgx/kuhn_poker
env_params:
  show_player: true
total_timesteps: 5_000_000
num_envs: 512
num_steps: 32
hidden: [32]
update_epochs: 1
num_minibatches: 4
gamma: 1.0
ent_coef: 0.03
lr: 0.003
normalize_obs: false
normalize_reward: false
eval_every: 20
