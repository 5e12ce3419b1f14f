"""How a model does on whole recordings, as `listen` hears them."""
