"""The graders: the source check, the judge and a person."""
