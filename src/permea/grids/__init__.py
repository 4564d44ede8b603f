"""Cell and face geometry."""
