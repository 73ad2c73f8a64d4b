import sys

from mars_mlflow.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
