"""Makes a model like the built-in one: a slim cell network that learns from a wide one, and a judge of glands
that learns from diagnosed images and a vision transformer."""
