"""The published reward, and the guarded one."""
