"""Copying an application's store while it runs, and putting the copy into an empty one."""
