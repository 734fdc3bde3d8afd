"""Tables and plots of a context."""
