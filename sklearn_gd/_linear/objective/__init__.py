"""The objective function: a loss plus a penalty."""
