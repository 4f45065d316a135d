# With short rollouts of thousands of walkers, it learns only to sprint and fall.
env: walker2d
env_params:
  backend: positional
stagger_starts: true
total_timesteps: 10_000_000
num_envs: 128
num_steps: 64
num_minibatches: 16
update_epochs: 8
ent_coef: 0.003
lr: 0.001
