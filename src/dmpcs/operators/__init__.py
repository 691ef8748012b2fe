"""Sensing operators, and the serializable specs that determine them."""
