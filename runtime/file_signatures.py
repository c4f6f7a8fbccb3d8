"""The leading bytes that identify file types. This module has no imports, so that --help starts quickly."""

ZIP_MAGIC = b"PK\x03\x04"  # Kakari's archives, and Excel and Word documents
