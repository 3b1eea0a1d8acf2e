import os
import sys

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a project's yaml.py would be run as ours.
    # What Python imports before it gets here is the business of torchsleuth.pth.
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if sys.path[0] == os.getcwd() != home:
        del sys.path[0]

    from torchsleuth.cli.main import main

    main()
