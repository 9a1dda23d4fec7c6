"""Stand-ins that make a search quicker or stronger. None of them ever gives a verdict."""
