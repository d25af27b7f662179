"""Starts `dbx-train`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.training.cli")


if __name__ == "__main__":
    main()
