"""Sensor models: estimated from unlabelled scans, and simulated on shapes with known ground truth."""
