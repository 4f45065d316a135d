env: navix/Navix-DoorKey-5x5-v0
total_timesteps: 200_000
num_envs: 32
num_steps: 64
ent_coef: 0.01
lr: 0.002
