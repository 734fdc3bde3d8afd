"""What the default method knows of each passage. `table.py` lists it."""
