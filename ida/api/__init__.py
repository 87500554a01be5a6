"""What the `ida` command and Python programs do with their own data."""
