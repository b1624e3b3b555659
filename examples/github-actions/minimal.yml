on: {pull_request: {}, schedule: [{cron: "17 3 * * *"}]}
jobs:
  jaxwatch:
    runs-on: ubuntu-latest
    steps: [{uses: OWNER/jaxwatch@COMMIT}]
