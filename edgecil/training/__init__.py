"""Training in PyTorch: the loop, and the class-incremental methods."""
