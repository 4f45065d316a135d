env: CartPole-v1
total_timesteps: 300_000
