"""Commands that stand in for a model or a back office."""

from toolq_console.cli.options import Host, Port
from toolq_console.cli.serving import LOOPBACK


def scripted_model(host: Host = LOOPBACK, port: Port = 8100) -> None:
    """Serve the demo's scripted model, on all three APIs.

    It knows the shop example's tools: ask it about an order, a refund or the weather.
    """
    from toolq import logs
    from toolq_console.cli import session
    from toolq_console.demo.script import respond
    from toolq_sandbox.model import ScriptedModel

    logs.configure("info")
    with ScriptedModel(respond, host=host, port=port, record=False) as model:
        logs.log.info("The scripted model is ready; give it any key", url=model.url)
        session.wait_for_a_signal()
