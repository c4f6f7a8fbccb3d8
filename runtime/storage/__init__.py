"""Archives, atomic writes and file locations."""
