# The cue shows only at the start, so the task needs a memory.
env: MemoryChain-bsuite
total_timesteps: 50_000
num_envs: 64
num_steps: 16
rnn: gru
ent_coef: 0.0
adam_eps: 1.0e-5
normalize_advantages: minibatch
