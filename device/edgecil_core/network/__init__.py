"""The backbone: what it is, and how its outputs become an embedding."""
