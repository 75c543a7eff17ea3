"""Runs, their models, and those models' scores."""
