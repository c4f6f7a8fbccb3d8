"""From syntax tree to the flat arrays that the runtime runs."""
