"""Writers of the output formats. `factory` selects one by format name."""
