"""The web page: views rendered on the server, live or as one self-contained file."""
