"""What a device keeps. All SQL is here."""
