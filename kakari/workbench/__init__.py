"""The workbench: the local web application behind `kakari serve`."""
