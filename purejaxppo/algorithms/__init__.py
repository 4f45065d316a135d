"""From a rollout to better parameters: advantages, the loss, PPO and TRPO."""
