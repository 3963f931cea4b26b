"""OpenCode's `database`, `storage` folder and `exports`, which `sessions` turns into events."""
