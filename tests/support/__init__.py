"""The harnesses that the tests and the benchmarks share. Pick the cheapest one that can show what you test.

To test                                        Use                                     What is real
---------------------------------------------  --------------------------------------  ---------------------------------
The search's decisions                         simulator.SimulatedHistory              Only the search
The same, across Pythons and past the bad end  python_history.PythonHistory            Only the search
A search from environment files                simulated_index.SimulatedIndex          The search and the resolver
The search for remedies                        simulated_fix.SimulatedFix              The searches and the resolver
Leases, attempts, retries and launches         queue_harness.QueueHarness              The queue and the store
Runs, regressions, pages and the API           service_harness.ServiceHarness          The service, with made-up results
                                               (fixtures `harness` and `new_harness`)
A command, or how a worker installs and tests  workspace.Workspace                     The command, uv, git and pytest
                                               (fixtures `jaxwatch` and `index`)
A service and workers as separate processes    served.Served                           The same, and HTTP between them
Webhooks, comments and checks                  fakes.github.FakeGitHub                 All but GitHub
                                               (fixtures `github` and `serve`)
Remedies in comments, issues and pull requests hosted_project.HostedProject            The service and git
The GitHub Action                              fakes.actions_runner.ActionsRunner      Its scripts, the command and git
Killed processes, bad links and full disks     faults.deployment.Deployment            All, with faults.seeded_run

The first six run in the test's own process. The others start processes, and take seconds for each test.

fixtures/ holds the pytest fixtures, servers/ the servers on loopback, and fakes/ the stand-ins for GitHub, GPUs and TPUs.
bulk_history and released_history fill a ServiceHarness with past runs.
"""
