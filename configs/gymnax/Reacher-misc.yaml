env: Reacher-misc
total_timesteps: 3_000_000
num_envs: 64
gamma: 0.95
lr: 0.003
