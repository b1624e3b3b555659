"""Finds the webhooks that never arrived, since GitHub does not send them again, and stores them as deliveries.

`rounds` decides when to look. `delivery_log` takes the payloads that an App's own log marks as failed. `polling` works
out the rest from each repository's branches, pull requests and comments, which is all that a token can read.
`followed` records which repositories to poll, and `repeats` keeps a late webhook from acting a second time.
"""
