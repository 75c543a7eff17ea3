"""Render data for the panes and the scan list, as NumPy arrays."""
