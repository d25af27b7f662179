"""Starts `dbx-run` and `dbx-serve`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.runtime.cli")


def serve() -> None:
    launch("dbx_edge.runtime.cli.serve")


if __name__ == "__main__":
    main()
