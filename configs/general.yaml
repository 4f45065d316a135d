# For any task without a memory that has no preset of its own. docs/defaults.md measures it.
gae_lambda: 0.9
ent_coef: 0.01
final_ent_coef: 0.0
lr: 0.003
kl_limit: 0.03
layer_norm: true
init_std: 0.6
