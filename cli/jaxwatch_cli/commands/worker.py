"""`jaxwatch worker`: runs a service's jobs on this machine."""

import signal
from contextlib import suppress

from jaxwatch_cli.output.console import say
from jaxwatch_cli.output.logs import log_to_stderr
from jaxwatch_cli.settings import load_settings
from jaxwatch_clients.service import Connection
from jaxwatch_core.model.text import count
from jaxwatch_worker.agent import Agent, usable_cores


def work(server: str, once: bool, labels: list[str], name: str, slots: int | None) -> None:
    """Takes jobs until it is stopped. SIGTERM first lets the running jobs finish."""
    settings = load_settings()
    slots = 1 if once else slots or usable_cores()
    agent = Agent(Connection(server, settings.token), settings.machine(), slots, labels, name)
    log_to_stderr(settings.log_format)
    say(f"Taking up to {count(slots, 'job')} at a time.")

    def drain(*_: object) -> None:
        say("Finishing the running jobs. Another signal hands them back.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        agent.drain()

    signal.signal(signal.SIGTERM, drain)
    try:
        with suppress(KeyboardInterrupt):
            agent.work(once)
    finally:
        agent.stop()
