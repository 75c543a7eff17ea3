"""Fitting of a low-polygon model to a scan and its completion."""

ALTERNATIVE_COUNT = 4  # fitted models per scan
