"""Pull requests with tested fixes, for the projects that set `github.fix_pull_requests`, and `/te-ci fix` on issues.

`wanted` puts each cause's pull request in the outbox. `sender` opens, updates or closes it, and `branch` makes its
commit through GitHub's API, since the service runs no git. `issue_requests` starts and answers a fix on an issue.
"""
