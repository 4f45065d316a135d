env: gymnasium/Hopper-v5
num_minibatches: 16
update_epochs: 10
gamma: 0.995
recompute_advantages: true
# A negative bonus narrows the policy toward the end, so that its samples fall less often.
final_ent_coef: -0.02
