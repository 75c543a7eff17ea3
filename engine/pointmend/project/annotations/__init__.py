"""User annotations of scans and scenes. Functions that return an `Edit` do not apply it, and are thread-safe."""
