"""The entry point of `python -m stgraph`."""

from stgraph.cli import main

if __name__ == "__main__":
    main()
