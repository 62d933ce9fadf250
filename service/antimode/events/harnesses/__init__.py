"""The result files of offline evaluation harnesses, one reader a tool."""
