"""Run directories, their events and checkpoints, and control of a run in progress. Does not import torch."""
