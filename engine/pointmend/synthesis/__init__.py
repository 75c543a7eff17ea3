"""Shape generators and virtual sensors."""
