"""Starts `dbx-bench`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.benchmarks.cli")


if __name__ == "__main__":
    main()
