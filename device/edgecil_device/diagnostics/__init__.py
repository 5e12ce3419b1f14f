"""What a model holds, and how it runs on this machine."""
