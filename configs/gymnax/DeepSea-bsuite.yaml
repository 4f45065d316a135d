# A random policy finds the treasure once in 256 episodes, and every step toward it costs.
env: DeepSea-bsuite
total_timesteps: 100_000
extensions:
  RND: {}
