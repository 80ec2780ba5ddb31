"""Thinking as prose that tags its candidate answers and its changes of approach (DiScO)."""
