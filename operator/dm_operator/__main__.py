"""`python -m dm_operator` is the `dm-operator` command."""

if __name__ == "__main__":
    from dm_operator.cli.main import main

    main()
