"""NVIDIA cards: their profiles as data, and the thin modules through which NVIDIA's libraries are called.
Each library is imported only when it is needed."""
