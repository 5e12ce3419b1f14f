"""Jobs that need both training and export."""
