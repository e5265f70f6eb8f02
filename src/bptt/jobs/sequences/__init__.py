"""What classifying, regressing and tagging share: all learn from whole sequences with answers."""
