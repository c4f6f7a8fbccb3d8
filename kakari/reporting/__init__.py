"""Renders reports as text, CSV and JSON, and shows progress."""
