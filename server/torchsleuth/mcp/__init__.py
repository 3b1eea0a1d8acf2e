"""The front end for the Model Context Protocol. Only this package imports the SDK."""
