env: playground/CartpoleBalance
stagger_starts: true
total_timesteps: 200_000
num_envs: 32
num_steps: 64
update_epochs: 8
lr: 0.002
