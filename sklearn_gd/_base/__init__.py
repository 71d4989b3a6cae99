"""Infrastructure that the SVMs and the linear models share."""
