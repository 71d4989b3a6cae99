"""Displays that follow scikit-learn's API. They read only public fitted attributes."""
