"""Scan discovery in directories, research datasets and packs."""
