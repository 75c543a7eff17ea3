"""Rigid registration of upright scans, and measures of their consistency."""
