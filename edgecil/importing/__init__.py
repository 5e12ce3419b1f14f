"""Published networks as runs."""
