"""Scores a slide while it is being scanned: strips become tiles, which wait in a bounded backlog.
From there on they take the same tissue rule and the same scorer as a file's tiles."""
