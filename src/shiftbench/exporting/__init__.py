"""Turning a model into a file that runs without shiftbench."""
