"""Test suites: the annotation syntax, the file formats, and the comparison of parses with annotations."""
