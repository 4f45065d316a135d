"""Small pure functions: distributions, advantages, losses and statistics."""
