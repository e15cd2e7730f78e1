"""The process that trains, wherever it was launched."""
