"""The published protocols, which compare methods."""
