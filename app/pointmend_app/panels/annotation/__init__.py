"""The scene page, and the panels for editing and reviewing."""
