"""`algoeff check`: short runs of a submission under watch, and what they say of a long one."""
