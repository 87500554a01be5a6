"""A person's work, from two folders to a shipped model."""
