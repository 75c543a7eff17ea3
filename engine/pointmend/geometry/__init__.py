"""Clouds, frames, boxes, neighbour kernels, metrics and meshing."""
