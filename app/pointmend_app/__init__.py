"""Pointmend's window and command line."""
