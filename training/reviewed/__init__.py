"""`dbx-train fit --from`: adjusts a model's last layers to the areas that a pathologist has scored.
The old and the new model are then compared on patients that took no part."""
