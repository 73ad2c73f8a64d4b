"""The search for the best pair of classifiers, and the significance test of its gain."""
