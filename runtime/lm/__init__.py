"""The collocation bigram model."""
