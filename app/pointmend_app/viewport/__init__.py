"""VTK rendering and interactive picking tools. No other package renders with VTK."""
