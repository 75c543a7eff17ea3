"""Training data: labelled source pairs and unlabelled target scans."""
