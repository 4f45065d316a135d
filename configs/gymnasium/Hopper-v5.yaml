# On the settings of the other robots, its noise shrinks before it has found a good gait.
env: gymnasium/Hopper-v5
total_timesteps: 1_000_000
update_epochs: 10
gae_lambda: 0.9
ent_coef: 0.005
final_ent_coef: 0.0
kl_limit: 0.03
layer_norm: true
init_std: 0.45
