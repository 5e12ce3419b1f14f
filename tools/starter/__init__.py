"""The starter's recipe."""
