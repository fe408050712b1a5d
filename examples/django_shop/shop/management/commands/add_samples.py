from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Permission, User
from django.core.management import BaseCommand


class Command(BaseCommand):
    help = "Add two customers and a member of staff, all with the password 'shop'."

    def handle(self, **options):
        password = make_password("shop")
        alice, bob, sam = (
            User.objects.create(username=name, password=password)
            for name in ("alice", "bob", "sam")
        )
        alice.orders.create(item="Brass lamp", usd=89)
        alice.orders.create(item="Oak chair", usd=240)
        bob.orders.create(item="Wool rug", usd=310)
        sam.user_permissions.add(Permission.objects.get(codename="add_refund"))
