"""The settings of each built-in part that reads files or keeps tables, and how it is built."""
