"""Geometry of rooms and streets. No function needs units: every length is derived from the scene."""
