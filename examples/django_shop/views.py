from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from django_shop.agents import support
from django_shop.models import Ticket
from toolq import blocking


def start_run(ticket: Ticket) -> None:
    context = {"ticket": ticket.pk}
    blocking(
        support.start(ticket.question, id=f"ticket-{ticket.pk}", tenant=ticket.customer, context=context)
    )


@require_POST
@transaction.atomic
def open_ticket(request: HttpRequest) -> JsonResponse:
    # A real view takes the customer from request.user, and the question from a form.
    ticket = Ticket.objects.create(customer="ann", question=request.POST["question"])
    transaction.on_commit(lambda: start_run(ticket))
    return JsonResponse({"ticket": ticket.pk}, status=202)


urlpatterns = [path("tickets", open_ticket)]
