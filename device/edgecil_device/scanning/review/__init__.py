"""Saying yes or no to a scan's hits, in the browser."""
