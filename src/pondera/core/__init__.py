"""One query's data: its request, the model outputs, and the selection."""
