"""The call stack: `steps` pushes and pops, and `outline` words what a frame is told."""
