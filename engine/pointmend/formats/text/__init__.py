"""Delimited text files of points."""
