"""Image classification: data sets, losses, training, prediction, export and reports."""
