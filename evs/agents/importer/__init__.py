"""Importing logs: `batch` runs the jobs that `discovery` finds, and `session` stores each one."""
