env: MountainCar-v0
action_repeat: 2
total_timesteps: 250_000
num_steps: 32
num_minibatches: 4
gae_lambda: 0.9
ent_coef: 0.03
lr: 0.006
