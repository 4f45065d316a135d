# Unmeasured: tried on one seed only.
env: Freeway-MinAtar
total_timesteps: 5_000_000
num_envs: 64
num_steps: 64
update_epochs: 2
gae_lambda: 0.9
ent_coef: 0.01
lr: 0.003
normalize_obs: false
activation: relu
