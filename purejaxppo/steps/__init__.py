"""The stages of one update: rollout, targets, update rules, and evaluation."""
