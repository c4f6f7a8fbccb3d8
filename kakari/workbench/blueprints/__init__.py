"""The HTTP API of the workbench. Each endpoint takes a POST of one JSON object and returns JSON."""
