"""Tells a tile's latest scan from earlier ones that still wait in a backlog."""

import numpy as np


class Tickets:
    """A ticket is a tile's index, plus the count of tiles for each time that it was given one before."""

    def __init__(self, tiles: int) -> None:
        self._latest = np.arange(tiles) - tiles

    def issue(self, index: int) -> int:
        self._latest[index] += len(self._latest)
        return int(self._latest[index])

    def tile_of(self, ticket: int) -> int:
        return ticket % len(self._latest)

    def is_latest(self, ticket: int) -> bool:
        return bool(self._latest[self.tile_of(ticket)] == ticket)
