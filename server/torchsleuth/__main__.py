import os
import sys

if __name__ == "__main__":
    # `python -m` puts the current folder first on the path, so a project's yaml.py would be
    # imported in place of the library. torchsleuth.pth guards what Python imports before this.
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if sys.path[0] == os.getcwd() != home:
        del sys.path[0]

    from torchsleuth.cli.main import main

    main()
