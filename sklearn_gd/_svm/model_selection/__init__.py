"""Cross-validated grid search along warm-started paths of C."""
