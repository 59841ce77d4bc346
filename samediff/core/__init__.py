"""What every layer shares: errors, tensor types, array conversion and XLA's settings."""
