# Each episode hides a new task, which the agent must find out and remember.
env: PointRobot-misc
total_timesteps: 2_000_000
num_envs: 32
num_steps: 100
num_minibatches: 4
update_epochs: 2
lr: 0.003
hidden: [32]
rnn: gru
rnn_size: 32
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
