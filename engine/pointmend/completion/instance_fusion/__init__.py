"""Instance fusion: grouping scans of one shape, fusing them into a template, and matching scans to templates."""
