"""Starts `dbx-export`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.export.cli")


if __name__ == "__main__":
    main()
