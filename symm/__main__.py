"""`python -m symm` is the `symm` command."""

from symm.cli import main

if __name__ == "__main__":
    main(prog_name="symm")
