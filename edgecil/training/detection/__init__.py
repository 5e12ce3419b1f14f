"""Learning a detector for each label, from mixtures."""
