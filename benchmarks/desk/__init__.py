"""The support desk that `success.py` builds in each framework."""
