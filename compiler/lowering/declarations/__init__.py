"""Lowers the declarations that no expression can refer to: outputs, repairs and jobs."""
