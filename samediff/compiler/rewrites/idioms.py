"""Rules that recognise layers which are written out by hand."""
