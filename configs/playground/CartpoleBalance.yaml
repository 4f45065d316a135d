env: playground/CartpoleBalance
stagger_starts: true
total_timesteps: 400_000
num_envs: 32
num_steps: 64
