"""Command-line wrappers of the library. Each command imports its heavy dependencies lazily."""
