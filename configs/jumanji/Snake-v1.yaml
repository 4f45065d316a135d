env: jumanji/Snake-v1
num_envs: 64
num_steps: 32
update_epochs: 2
gamma: 0.95
gae_lambda: 0.8
ent_coef: 0.01
lr: 0.003
normalize_obs: false
activation: relu
actor_obs: [grid, action_mask]
critic_obs: [grid, action_mask]
adam_eps: 1.0e-5
normalize_advantages: minibatch
