env: hopper
env_params:
  backend: positional
total_timesteps: 2_000_000
num_envs: 64
num_steps: 64
num_minibatches: 16
update_epochs: 8
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
