"""Changing what a device knows."""
