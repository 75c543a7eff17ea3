"""Training of the implicit surface network that meshes completions and plain clouds."""
