"""Scan, mesh, label and dataset files."""
