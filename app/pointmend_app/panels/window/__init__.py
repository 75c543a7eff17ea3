"""The main window and its private widgets."""
