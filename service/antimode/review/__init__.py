"""People label a random draw of live answers, to check the scorers."""
