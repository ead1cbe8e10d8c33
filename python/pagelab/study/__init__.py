"""`study` and `report`: the decision on one program, and a model of its runtime."""
