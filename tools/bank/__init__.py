"""Makes the bank of everyday sounds that ships in the package."""
