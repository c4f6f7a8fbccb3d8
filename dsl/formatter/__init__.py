"""Prints AST nodes as `.kkr` or YAML."""
