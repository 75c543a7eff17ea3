"""The window's central widget: its pages and the grid of linked panes."""
