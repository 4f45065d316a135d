env: Breakout-MinAtar
total_timesteps: 5_000_000
num_envs: 64
num_steps: 32
num_minibatches: 4
update_epochs: 2
gamma: 0.995
gae_lambda: 0.8
ent_coef: 0.04
final_ent_coef: 0.01
lr: 0.004
normalize_obs: false
normalize_advantages: null
activation: relu
# After about 23 bricks comes a ball that takes nine moves in a row to reach. Chance rarely finds them.
extensions:
  RND: {coef: 0.08, width: 32}
