"""Facts from source, and the graders that use them."""
