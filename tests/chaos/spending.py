"""The checks on the usage and cost of the agents that have a price.

requests   for each of their runs, how many requests the model began to answer
accounts   for each agent and tenant, the input tokens, output tokens and cost in toolq's usage report

A request that broke off, or whose orchestrator was killed, may be counted in part or not at all.
"""

from decimal import Decimal

from tests.chaos.calls import grouped

TOKENS = (1000, 100)  # in and out, of each request
PRICE = (2, 10)  # of a million of each
THRIFTY = "thrifty"  # the agent whose max_cost covers no reply


def _adds_up(spent, least, most):
    """`least` is in tokens, and `most` in requests."""
    *tokens, cost = spent
    due = Decimal(sum(count * price for count, price in zip(tokens, PRICE, strict=True))) / 10**6
    bounds = zip(least, tokens, TOKENS, strict=True)
    return (
        cost is not None and Decimal(cost) == due and all(low <= n <= most * each for low, n, each in bounds)
    )


def _broke_its_budget(run):
    return run["reason"] != "max_cost" or any(call["attempts"] for call in run["calls"])


def check_spending(runs, requests, accounts):
    priced = [id for id in requests if id in runs]
    thrifty = [id for id in priced if runs[id]["agent"] == THRIFTY]
    booked = {(agent, tenant): spent for agent, tenant, *spent in accounts}
    wrong = {
        "runs whose usage or cost does not add up": [
            id
            for id in priced
            if not _adds_up(runs[id]["spent"], [runs[id]["replies"] * each for each in TOKENS], requests[id])
        ],
        "accounts that do not add up": [
            whose
            for whose, ids in grouped(priced, lambda id: (runs[id]["agent"], runs[id]["tenant"])).items()
            if not _adds_up(
                booked.get(whose, (0, 0, "0")),
                [sum(runs[id]["spent"][side] for id in ids) for side in (0, 1)],
                sum(requests[id] for id in ids),
            )
        ],
        "runs that went on past their max_cost": [id for id in thrifty if _broke_its_budget(runs[id])],
    }
    return wrong, {"runs with a price": len(priced), "runs stopped by max_cost": len(thrifty)}
