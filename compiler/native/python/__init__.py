"""The way from Python into compiled code."""
