"""The program that runs inside a sandbox. It uses only the standard library, and runs on Python 3.8 and later."""
