env: pgx/kuhn_poker
env_params:
  show_player: true
total_timesteps: 30_000_000
num_envs: 128
num_steps: 32
# PPO's self-play circles around the equilibrium here, where small natural steps settle.
algorithm: trpo
max_kl: 2.5e-6
cg_damping: 0.01
cg_steps: 5
lr: 0.01
hidden: [16]
num_minibatches: 1
update_epochs: 1
gamma: 1.0
gae_lambda: 1.0
ent_coef: 0.2
final_ent_coef: 0.03
normalize_obs: false
normalize_reward: false
normalize_value: false
normalize_advantages: null
eval_every: 100
adam_eps: 1.0e-5
