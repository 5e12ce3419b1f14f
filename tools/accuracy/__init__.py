"""The accuracy figures."""
