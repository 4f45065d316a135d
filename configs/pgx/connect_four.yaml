# Unmeasured: these settings are a starting point.
env: pgx/connect_four
total_timesteps: 15_000_000
num_envs: 512
num_steps: 32
hidden: [256, 128]
activation: relu
update_epochs: 2
gae_lambda: 0.8
ent_coef: 0.1
lr: 0.002
normalize_obs: false
normalize_reward: false
eval_every: 20
