"""A script with no `async` in it, and a wrapper that gives each attempt its tenant."""

from contextvars import ContextVar

from offline import offline

from toolq import App, Call, blocking
from toolq_sandbox.model import call

app = App("sync-script")
current_tenant: ContextVar[str | None] = ContextVar("current_tenant")
STOCK = {"acme": {"anvil": 3}, "globex": {"anvil": 0}}


@app.around_call
def as_tenant(call: Call):
    current_tenant.set(call.tenant)
    try:
        yield
    except Exception as error:
        print(f"Reported: {call.tool} raised {error!r}")
        raise


@app.tool(effect="read", attempts=1)
def count_stock(item: str) -> int:
    """Count an item in the warehouse."""
    return STOCK[current_tenant.get()][item]


clerk = app.agent("clerk", model="anthropic:claude-sonnet-5-6", tools=[count_stock])


def main() -> None:
    run = blocking(clerk.start("How many anvils and rockets do we have?", tenant="acme"))
    for event in blocking(run.events()):
        if event.type == "call.ended":
            print(event.data["tool"], event.data["state"])
    print(blocking(run.result(timeout=60)).text)


if __name__ == "__main__":
    counts = [call("count_stock", item="anvil"), call("count_stock", item="rocket")]
    with offline(app, counts, lambda request: f"We have {request.results[0].text} anvils."):
        main()
