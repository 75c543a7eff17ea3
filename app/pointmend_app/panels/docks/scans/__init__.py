"""Panels that list and inspect the project's scans."""
