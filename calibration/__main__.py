"""Starts `dbx-calibrate`."""

from dbx_edge.runtime.system import launch


def main() -> None:
    launch("dbx_edge.calibration.cli")


if __name__ == "__main__":
    main()
