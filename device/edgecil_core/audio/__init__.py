"""Recordings to samples, and samples to features."""
