"""Tables, figures and reports of a project's results. None needs a display."""
