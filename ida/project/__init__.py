"""What a project stores, and the one snapshot that follows from it. No fitting, and no page."""
