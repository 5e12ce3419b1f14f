"""Labelled clips, as they lie on disk."""
