"""GitHub: webhooks in, and checks, comments and issues out.

`deliveries` takes each stored webhook to `handlers`, which start the runs of `commits`. `checks` and `issues` turn
results into the state that GitHub should show, and put that in the `outbox`, from which `senders` write it.
"""
