env: inverted_pendulum
env_params:
  backend: spring
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
