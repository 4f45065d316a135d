env: CartPole-v1
total_timesteps: 30_000
num_envs: 8
num_steps: 32
num_minibatches: 1
update_epochs: 10
clip_eps: 0.1
lr: 0.003
