"""Dialogs. Each constructor takes a parent widget and the required state."""
