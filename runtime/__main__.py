"""Starts `dbx-run`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.runtime.cli")


if __name__ == "__main__":
    main()
