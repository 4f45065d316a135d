# HalfCheetah, Walker2d and Ant have the same settings.
env: gymnasium/HalfCheetah-v5
total_timesteps: 1_000_000
update_epochs: 10
gae_lambda: 0.9
final_ent_coef: 0.0
kl_limit: 0.02
init_std: 0.35
