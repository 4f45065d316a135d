# Holding each action explores far enough to find the flag. 2,500 actions are 20,000 steps.
env: MountainCarContinuous-v0
action_repeat: 8
total_timesteps: 2_500
num_envs: 4
num_steps: 32
num_minibatches: 4
update_epochs: 10
gae_lambda: 0.9
init_std: 1.0
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
noise_correlation: null
