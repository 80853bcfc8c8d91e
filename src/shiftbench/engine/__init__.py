"""Running stages: processes, checkpoints, prediction and logging."""
