"""How graphs and results look: tables, charts and drawings, for terminals and notebooks."""
