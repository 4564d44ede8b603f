"""The calls and result objects that users hold."""
