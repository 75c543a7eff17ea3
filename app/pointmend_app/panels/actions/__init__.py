"""The menu actions, with one module per menu."""
