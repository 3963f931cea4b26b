"""Codex's rollouts: `reader` finds them, and `rollout` reads them, with the other modules."""
