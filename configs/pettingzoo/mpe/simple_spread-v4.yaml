# MAPPO. With critic_obs: [obs, agent] it is IPPO.
env: pettingzoo/mpe/simple_spread-v4
num_envs: 32
num_steps: 25
num_minibatches: 4
update_epochs: 2
gamma: 0.9
gae_lambda: 0.8
ent_coef: 0.01
lr: 0.003
activation: relu
adam_eps: 1.0e-5
normalize_advantages: minibatch
