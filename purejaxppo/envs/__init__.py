"""Environments: adapters that translate a suite, and `Task`, which the loop steps."""
