"""Finding sounds in folders of recordings: by their labels, or by an example."""
