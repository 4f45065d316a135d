env: navix/Navix-DoorKey-5x5-v0
total_timesteps: 200_000
num_envs: 32
num_steps: 64
# With a smaller bonus, some seeds stall short of solving every episode.
ent_coef: 0.05
lr: 0.002
adam_eps: 1.0e-5
normalize_advantages: minibatch
