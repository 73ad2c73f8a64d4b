"""Code that ships inside a saved model, or runs in a model's environment.

It imports nothing else from mars-mlflow, uses relative imports so that it works under any package
name, and keeps to the syntax and standard library of Python 3.11.
"""
