"""Makes it cheap to try an edit: a process that has the libraries loaded forks for each one."""
