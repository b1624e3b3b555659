"""A real `jaxwatch serve`, and calls to it as a user or a worker would make them."""

import httpx


def passing_result(lease):
    """Returns what a worker would report for a leased fetch or suite that went well."""
    if lease["task"]["kind"] == "source":
        return {"kind": "source", "revision": {"content": "c"}}
    return {"kind": "test", "status": "passed", "report": {"outcomes": {"t.py::a": "passed"}}}


class Served:
    """Starts a private `jaxwatch serve` with no workers in a workspace, and calls its REST API with a token.

    Add a real worker with `start_worker`, or play a worker with `claim` and `complete`.
    """

    def __init__(self, workspace, **variables):
        self.workspace, self.variables = workspace, {"JAXWATCH_PUBLIC": ""} | variables
        self.port = workspace.free_port()
        self.start()
        self.token = workspace("token", "create", "all").out.strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=300, verify=False, trust_env=False)

    def start(self):
        """Starts the service. After a kill, it comes back on the same port."""
        self.process, self.url = self.workspace.serve("--no-workers", port=self.port, **self.variables)

    def start_worker(self, *arguments, url=None, **variables):
        """Starts `jaxwatch worker`, and returns its process once it is ready."""
        variables = self.variables | {"JAXWATCH_TOKEN": self.token} | variables
        worker = self.workspace.start("worker", "--server", url or self.url, *arguments, **variables)
        assert worker.stdout.readline(), self.workspace.log_of(worker)
        return worker

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", params=query).raise_for_status().json()

    def post(self, path, body, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return self.client.post(f"/api/v1{path}", json=body, headers=headers).raise_for_status()

    def start_run(self, project, **request):
        return self.post("/runs", {"project": project, **request}).json()["id"]

    def finished(self, run):
        """Waits for the run to end, and returns its brief view."""
        while (view := self.get(f"/runs/{run}", brief=True, wait=30, for_end=True))["state"] == "running":
            pass
        return view

    def claim(self, name="simulated", wait=10):
        """Asks for a job as a worker would, and returns the lease, or None."""
        response = self.post("/claims", {"id": name, "name": name, "wait": wait})
        return response.json() if response.content else None

    def complete(self, lease):
        self.post(f"/attempts/{lease['attempt']}/complete", {"result": passing_result(lease)}, lease["token"])
