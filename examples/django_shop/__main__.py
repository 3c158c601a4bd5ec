"""Opens one ticket, on a temporary database."""

import os
import tempfile

from django.core.management import call_command
from django.test import Client
from offline import offline

from toolq_sandbox.model import call

with tempfile.TemporaryDirectory() as directory:
    os.environ["SHOP_DATABASE"] = f"{directory}/shop.sqlite3"
    from django_shop.fleet import app
    from django_shop.models import Order, Ticket

    call_command("migrate", run_syncdb=True, verbosity=0)
    Order.objects.bulk_create([Order("ORD-1", "ann"), Order("ORD-2", "bob")])
    cancels = [call("cancel_order", number="ORD-1"), call("cancel_order", number="ORD-2")]

    with offline(app, call("list_orders"), cancels, "I cancelled ORD-1. ORD-2 is not yours.") as sandbox:
        Client(SERVER_NAME="localhost").post("/tickets", {"question": "Cancel ORD-1 and ORD-2"})
        sandbox.settle()
        for each in sandbox.calls():
            print(each.tool, each.state, each.result)

    print(dict(Order.objects.values_list("number", "status")))
    print(Ticket.objects.get().answer)
