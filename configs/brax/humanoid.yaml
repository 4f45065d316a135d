# Sized for a GPU. Only the start of it has been trained, on a CPU.
env: humanoid
env_params:
  backend: positional
stagger_starts: true
total_timesteps: 100_000_000
num_envs: 2048
num_steps: 16
num_minibatches: 32
lr: 0.0003
hidden: [256, 256]
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
