"""The training loop, and the job around it."""
