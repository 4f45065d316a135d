# For every game: PPO's settings for Atari in OpenAI Baselines and CleanRL, with DQN's network.
env_params:
  repeat_action_probability: 0.0  # as in the papers. The default of v5 is 0.25
  reward_clipping: true
  episodic_life: true
total_timesteps: 10_000_000
num_envs: 8
torso: cnn
hidden: [512]
activation: relu
share_torso: true
images: fixed  # bytes are only divided by 255
num_minibatches: 4
lr: 2.5e-4
clip_eps: 0.1
value_clip: 0.1
ent_coef: 0.01
normalize_obs: false
normalize_reward: false
normalize_value: false
adam_eps: 1.0e-5
normalize_advantages: minibatch
