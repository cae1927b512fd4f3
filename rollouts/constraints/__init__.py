"""Constraints on what the agent writes, enforced by masking tokens."""
