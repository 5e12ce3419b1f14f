"""The runtime on the device: listening, classifying and teaching, with no torch."""
