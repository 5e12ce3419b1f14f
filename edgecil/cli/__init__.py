"""The command line: a thin layer over the Python API, with heavy imports inside the commands."""
