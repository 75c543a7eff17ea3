"""Several scans of one object: their registration, fusion and completion."""
