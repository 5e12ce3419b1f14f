"""What the workstation and the device must agree on. Needs NumPy, never torch."""
