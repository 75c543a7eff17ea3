"""Reusable widgets for all panels."""
