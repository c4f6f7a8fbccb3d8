"""From rule text to syntax tree, and back."""
