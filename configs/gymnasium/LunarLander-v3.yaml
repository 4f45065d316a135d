env: gymnasium/LunarLander-v3
num_minibatches: 16
update_epochs: 10
gamma: 0.995
gae_lambda: 0.97
ent_coef: 0.01
adam_eps: 1.0e-5
normalize_advantages: minibatch
