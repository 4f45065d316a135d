env: pgx/connect_four
total_timesteps: 16_000_000
num_envs: 512
num_steps: 32
hidden: [256, 128]
activation: relu
update_epochs: 2
gamma: 0.97
gae_lambda: 0.5
# With unscaled advantages this is a temperature, which keeps self-play varied.
ent_coef: 0.05
normalize_advantages: null
lr: 0.002
normalize_obs: false
normalize_reward: false
normalize_value: false
eval_every: 20
adam_eps: 1.0e-5
