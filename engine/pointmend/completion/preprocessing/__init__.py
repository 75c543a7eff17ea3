"""Transformation of a scan into a model's input frame."""
