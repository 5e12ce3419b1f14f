"""Samples to scores, and scores to events."""
