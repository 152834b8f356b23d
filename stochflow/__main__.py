"""`python -m stochflow`."""

from stochflow.cli.main import main

if __name__ == "__main__":
    main()
