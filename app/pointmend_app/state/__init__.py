"""Application state: selection, undo stack and background jobs. Contains no widgets."""
