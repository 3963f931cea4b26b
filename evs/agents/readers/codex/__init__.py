"""Codex's rollouts: `layout` finds them; `rollout` reads them, with `items` and `calls`."""
