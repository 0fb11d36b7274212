"""The built-in simulator: many small first-person worlds, stepped and drawn together."""
