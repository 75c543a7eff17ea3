"""Label files of other tools: boxes as JSON or text, and per-point labels."""
