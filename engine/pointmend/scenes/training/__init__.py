"""Training of the scene networks on generated rooms and streets."""
