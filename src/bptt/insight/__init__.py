"""Look inside a network: a worked example of the derivation, and a report on any model."""
