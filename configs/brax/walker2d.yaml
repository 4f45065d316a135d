# With 2,048 walkers and rollouts of 16 steps, the return stalls near 400.
env: walker2d
env_params:
  backend: positional
stagger_starts: true
total_timesteps: 10_000_000
num_envs: 128
num_steps: 64
num_minibatches: 16
update_epochs: 8
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
