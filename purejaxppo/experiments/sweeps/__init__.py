"""`sweep`: many settings and seeds, in as few compilations as they allow."""
