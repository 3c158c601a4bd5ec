from tests.support.scripts import run_python


def test_the_back_office_example_tells_its_story():
    done = run_python("-m", "examples.backoffice")
    lines = [line.strip() for line in done.stdout.splitlines()]

    assert done.stderr == ""
    assert [line for line in lines if not line.startswith("Needs attention")] == [
        "The ERP got GET /customers/C-17/orders/ORD-1042",
        "The ERP got POST /orders/ORD-1042/changes remove the anvil",
        "The ERP got POST /refunds",
        "The ERP got POST /orders/ORD-1042/changes ship the rest",
        "The ERP got POST /statements",
        "getOrder succeeded {'id': 'ORD-1042', 'total': 250, 'state': 'open'}",
        "change_order succeeded The service answered 204 No Content.",
        "refund succeeded {'id': 'REF-7'} (approved by dana)",
        "change_order succeeded The service answered 204 No Content.",
        "prepare_statement succeeded {'file': 'statement-17.pdf'}",
        "The anvil is refunded, the rest is on its way, and your statement is ready.",
    ]
