"""Taking updates in, by any route."""
