"""GitHub: webhooks in, and checks, comments, issues and pull requests out.

`deliveries` takes each stored webhook to `handlers`, which open the `commit_runs` of `commits`. `checks`, `answers`,
`issues` and `fixes/wanted` turn results into the state that GitHub should show, and put that in the `outbox`, from
which `senders` write it. `catch_up` adds the deliveries that never arrived.
"""
