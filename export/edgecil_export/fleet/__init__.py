"""Sending updates to devices. It needs none of the train extra."""
