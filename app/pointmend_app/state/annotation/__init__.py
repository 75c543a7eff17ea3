"""The open scene, and edits to annotations."""
