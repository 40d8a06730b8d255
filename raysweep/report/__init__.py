"""Presentation of a study: terminal output, figures, the HTML report and exports."""
