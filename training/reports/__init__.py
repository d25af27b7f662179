"""Figures with their intervals, the paper's statistics, and the pages and plots that show them.
Every report is one HTML file that needs no network, with the same figures as JSON beside it."""
