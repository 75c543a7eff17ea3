"""Pane tools for selecting points, editing boxes and placing pins."""
