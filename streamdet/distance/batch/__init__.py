"""Knorr and Ng's algorithms for a whole table."""
