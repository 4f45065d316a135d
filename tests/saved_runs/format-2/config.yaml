env: Pendulum-v1
env_params: {g: 9.0}
wrappers:
- Delay: {}
- Noise: {}
max_episode_steps: null
action_repeat: 1
stagger_starts: false
total_timesteps: 192
num_envs: 4
num_steps: 8
num_minibatches: 2
update_epochs: 2
num_devices: 1
kernels: auto
eval_every: 2
eval_episodes: 2
eval_env_params: {}
score: null
algorithm: ppo
extensions:
- RND: {width: 2}
gamma: 0.99
gae_lambda: 0.95
clip_eps: 0.2
value_clip: null
ent_coef: 0.0
vf_coef: 0.5
extra_coef: null
explore_coef: null
explore_steps: 100
advantage: gae
bootstrap_tail: true
recompute_advantages: false
lr: 0.01
critic_lr: null
anneal_lr: true
adam_eps: 1.0e-05
max_grad_norm: 0.5
critic_l2: null
target_kl: null
lr_halve_after: null
adaptive_kl: null
max_kl: 0.01
cg_damping: 0.1
cg_steps: 10
normalize_obs: true
normalize_reward: true
normalize_value: true
normalize_advantages: minibatch
reward_scale: 1.0
obs_clip: 10.0
torso: mlp
hidden: [4]
critic_hidden: null
activation: tanh
layer_norm: false
share_torso: false
rnn: gru
rnn_size: 2
rnn_layers: 1
action_dist: gaussian
init_std: 0.5
min_std: null
state_dependent_std: false
actor_obs: null
critic_obs: null
dtype: float32
