"""A parent checkpoint in, a candidate out."""
