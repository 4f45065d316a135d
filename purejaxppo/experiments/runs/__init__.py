"""`run` and `resume`: training in chunks, with all I/O between them."""
