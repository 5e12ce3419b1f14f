"""Turns a run into an int8 bundle, and verifies it on the runtime that ships."""
