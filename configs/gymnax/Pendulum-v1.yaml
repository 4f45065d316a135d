env: Pendulum-v1
total_timesteps: 1_000_000
