"""The results of adaptation: a text summary, the scans with the largest change, and instance groups."""
