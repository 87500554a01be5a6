"""`ida open`: the app on a project."""
