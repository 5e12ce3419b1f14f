"""Rooms and microphones."""
