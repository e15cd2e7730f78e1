"""Every number and decision about a grid."""
