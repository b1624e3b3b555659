"""What one attempt has to work with: a folder, a log, devices and a way to run commands."""
