"""Draw the rows to label from predictions, or from models on an unlabeled table."""
