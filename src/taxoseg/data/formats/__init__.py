"""The files in which labelling tools keep classes and shapes."""
