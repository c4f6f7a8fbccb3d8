"""Parses `.kkr` and YAML rule files into AST nodes."""
