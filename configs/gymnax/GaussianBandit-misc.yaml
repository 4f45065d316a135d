# Each episode hides a new task, which the agent must find out and remember.
env: GaussianBandit-misc
total_timesteps: 2_000_000
num_envs: 32
num_steps: 100
num_minibatches: 4
update_epochs: 2
gae_lambda: 0.8
# Trying the second arm loses on average, so a large bonus keeps it in use until that is learned.
ent_coef: 0.5
final_ent_coef: 0.0
lr: 0.003
normalize_obs: false
normalize_reward: false
normalize_advantages: null
hidden: [32]
rnn: gru
rnn_size: 32
adam_eps: 1.0e-5
