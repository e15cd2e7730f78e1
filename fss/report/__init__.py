"""The report's words, tables and figures. It computes no result and opens no condition's file."""
