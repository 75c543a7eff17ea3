"""Merging of a network's output with the measured points."""
