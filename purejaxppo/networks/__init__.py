"""Torsos, memory and heads, and the policy that they make."""
