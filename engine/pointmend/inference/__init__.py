"""Completion with the built-in model, a model file or a run, in batches and in worker processes."""
