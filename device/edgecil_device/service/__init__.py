"""`edgecil serve`: listening unattended."""
