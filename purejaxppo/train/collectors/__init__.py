"""How experience is gathered. `base.py` has the interface, and `choice.py` chooses a collector."""
