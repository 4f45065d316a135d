env: inverted_pendulum
env_params:
  backend: spring
