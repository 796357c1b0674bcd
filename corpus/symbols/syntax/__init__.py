"""The parts of each grammar that a query cannot express, and the syntax that a grammar lacks."""
