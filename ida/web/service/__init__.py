"""`ida serve`: image files in, answers out."""
