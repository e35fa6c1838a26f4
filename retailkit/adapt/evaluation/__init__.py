"""Scores, calibration, the report and the export of a trained run."""
