"""The live page and the reports, built from the same parts."""
