"""Panels that start, monitor and compare runs."""
