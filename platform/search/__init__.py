"""Architecture search: the space, the record of its trials, and the choice of the next one."""
