"""Model declarations, `.kkm` files, and the linker that binds a model to a grammar."""
