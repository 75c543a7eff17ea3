"""Completion networks, model files and checkpoint import."""
