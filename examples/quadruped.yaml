randomize:
  mass: {scale: [0.8, 1.2]}
  friction: {scale: [0.5, 1.2]}
  damping: {scale: [0.7, 1.3]}
  dof_armature: {scale: [0.7, 1.5]}
  body_ipos: {add: [-0.01, 0.01]}
total_timesteps: 3_000_000
num_envs: 64
num_steps: 64
hidden: [128, 128]
activation: elu
gamma: 0.97
init_std: 0.25
