env: pgx/tic_tac_toe
total_timesteps: 4_000_000
num_envs: 256
num_steps: 32
hidden: [128, 128]
activation: relu
update_epochs: 2
gamma: 1.0
gae_lambda: 0.0
# With unscaled advantages this is a temperature, which keeps every line of play in the data.
ent_coef: 0.25
normalize_advantages: null
lr: 0.003
normalize_obs: false
normalize_reward: false
normalize_value: false
eval_every: 20
adam_eps: 1.0e-5
