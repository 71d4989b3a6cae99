"""Scoring, error handling and result tables that all searches share."""
