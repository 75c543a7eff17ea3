"""Training objectives: supervised training and the adaptation methods."""
