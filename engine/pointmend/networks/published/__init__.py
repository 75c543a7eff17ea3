"""Published networks and their checkpoint import."""
