# A random policy finds the treasure once in 256 episodes, and every step toward it costs.
env: DeepSea-bsuite
total_timesteps: 100_000
extensions:
  RND: {}
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
