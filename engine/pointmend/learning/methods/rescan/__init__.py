"""Rescan, Pointmend's source-free adaptation method."""
