"""One module for each suite, with `names()`, `make(name, parameters)` and `adapt(object)`."""
