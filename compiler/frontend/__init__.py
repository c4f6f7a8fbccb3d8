"""Loads rule files, follows includes and resolves overrides."""
