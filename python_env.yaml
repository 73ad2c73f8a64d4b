# Dependencies only: MLflow caches this environment, and the code runs from the checkout.
# No `python:` line, so that pyenv reuses the launcher's version and compiles none.
build_dependencies:
  - pip
dependencies:
  - -r requirements.txt
