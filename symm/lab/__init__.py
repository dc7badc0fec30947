"""The logic behind the lab's commands."""
