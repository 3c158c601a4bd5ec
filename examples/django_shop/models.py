from django.db import models


class Order(models.Model):
    number = models.CharField(primary_key=True, max_length=20)
    customer = models.CharField(max_length=50)
    status = models.CharField(max_length=20, default="open")


class Ticket(models.Model):
    customer = models.CharField(max_length=50)
    question = models.TextField()
    answer = models.TextField(blank=True)
