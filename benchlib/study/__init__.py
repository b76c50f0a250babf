"""What a study says, and the run folder that it fills."""
