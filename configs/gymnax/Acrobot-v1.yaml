env: Acrobot-v1
gae_lambda: 0.9
ent_coef: 0.01
lr: 0.006
adam_eps: 1.0e-5
normalize_advantages: minibatch
