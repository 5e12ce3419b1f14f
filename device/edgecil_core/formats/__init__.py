"""All that is stored or sent, with its versions."""
