env: gymnasium/HalfCheetah-v5
num_minibatches: 16
update_epochs: 10
total_timesteps: 250_000
gamma: 0.98
gae_lambda: 0.9
