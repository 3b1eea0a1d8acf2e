"""Worker processes, for the command line and the language server alike."""
