"""Rooms and streets: scene context, instance segmentation, object boxes and GLB export."""
