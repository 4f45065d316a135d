env: Breakout-MinAtar
total_timesteps: 5_000_000
num_envs: 128
num_steps: 32
num_minibatches: 4
gamma: 0.995
gae_lambda: 0.8
clip_eps: 0.3
ent_coef: 0.04
final_ent_coef: 0.01
lr: 0.005
normalize_obs: false
normalize_advantages: null
activation: relu
# After about 23 bricks comes a ball that takes nine moves in a row to reach. Chance rarely finds them.
extensions:
  RND: {coef: 0.08, width: 32}
adam_eps: 1.0e-5
