"""Checkpoint selection without ground truth."""
