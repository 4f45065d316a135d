# Sized for a GPU. Only the start of it has been trained, on a CPU.
env: playground/CheetahRun
stagger_starts: true
total_timesteps: 60_000_000
num_envs: 2048
num_steps: 32
num_minibatches: 32
update_epochs: 8
gamma: 0.995
ent_coef: 0.01
lr: 0.0005
hidden: [256, 256]
activation: swish
action_dist: tanh
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
