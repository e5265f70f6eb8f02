"""Readers for users' files, and the batchers that cut their contents into training batches."""
