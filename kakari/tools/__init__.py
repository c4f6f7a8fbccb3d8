"""The logic of the commands `new`, `fmt`, `train`, `frames` and `cluster`."""
