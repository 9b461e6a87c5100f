"""How results look in a notebook or a terminal."""
