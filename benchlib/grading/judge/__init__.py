"""A model that grades answers."""
